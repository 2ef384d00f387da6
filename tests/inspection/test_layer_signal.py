import sys

import joblib
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import neural_network
from sklearn.pipeline import make_pipeline

from sklearn_normkit import Constant, HeNormal, LayerSignalDisplay, MLPClassifier

X = np.random.default_rng(0).normal(size=(40, 5))


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(
    "mlp",
    [
        neural_network.MLPRegressor(),
        MLPClassifier(weight_init="lsuv"),
        MLPClassifier(weight_init=["he_normal", None, "lsuv", "zeros"]),
    ],
    ids=["scikit-learn", "lsuv", "list"],
)
def test_shows_the_network_that_fit_starts_from(plt, mlp, convert):
    mlp.set_params(
        hidden_layer_sizes=(6, 4, 3), random_state=0, solver="lbfgs", tol=1e9
    )
    display = LayerSignalDisplay.from_estimator(mlp, convert(X))

    mlp.fit(X, np.arange(40) % 3)  # stops before its first step
    layers = [X]
    for W, b in zip(mlp.coefs_[:-1], mlp.intercepts_[:-1], strict=True):
        layers.append(np.maximum(layers[-1] @ W + b, 0))
    assert_allclose(display.std, [h.std() for h in layers[1:]])
    assert_allclose(display.signal_std, [(h - h.mean(0)).std() for h in layers[1:]])
    assert_array_equal(display.line_.get_data(), [[1, 2, 3], display.std])
    assert_array_equal(display.signal_line_.get_ydata(), display.signal_std)
    assert display.ax_.get_yscale() == "log"


def test_the_estimator_is_unchanged(plt):
    mlp = MLPClassifier(random_state=np.random.RandomState(0))
    before = joblib.hash(mlp)
    LayerSignalDisplay.from_estimator(mlp, X)
    assert joblib.hash(mlp) == before


def test_comparisons_share_axes_and_names_stay_text(plt):
    _, ax = plt.subplots()
    ax.axhline(1, label="target")
    names = [r"$\bad{$", "_private", None]
    for name in names:
        mlp = MLPClassifier(weight_init=HeNormal(2))
        display = LayerSignalDisplay.from_estimator(mlp, X, ax=ax, name=name)
    assert display.ax_ is ax
    display.figure_.canvas.draw()
    labels = [text.get_text() for text in ax.get_legend().get_texts()]
    assert labels == ["target", *names[:2], "HeNormal(gain=2)"]


@pytest.mark.parametrize(("weight", "last"), [(0, 0), (1e200, np.inf)])
def test_a_dead_or_exploding_network_still_draws(plt, weight, last):
    mlp = MLPClassifier((3, 3), weight_init=Constant(weight), bias_init="zeros")
    display = LayerSignalDisplay.from_estimator(mlp, X)
    display.figure_.canvas.draw()
    assert display.std[-1] == display.signal_std[-1] == last


@pytest.mark.parametrize(
    ("mlp", "data", "message"),
    [
        (make_pipeline(MLPClassifier()), X, r"got Pipeline.*pipeline\[-1\]"),
        (MLPClassifier(()), X, "one or more positive sizes"),
        (MLPClassifier(activation="gelu"), X, "'activation' parameter"),
        (MLPClassifier(), X * np.nan, "X contains NaN"),
    ],
)
def test_bad_input(mlp, data, message):
    with pytest.raises((TypeError, ValueError), match=message):
        LayerSignalDisplay.from_estimator(mlp, data)


def test_missing_matplotlib_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    with pytest.raises(ImportError, match=r"sklearn-normkit\[plot\]"):
        LayerSignalDisplay.from_estimator(MLPClassifier(), X)


@pytest.fixture
def torch():
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    return torch


def test_a_module_is_measured_in_the_order_of_its_calls(plt, torch):
    nn = torch.nn

    class Net(nn.ModuleDict):
        def forward(self, x):
            self.outputs = [self.conv(x)]
            steps = self.gru(self.outputs[0].relu().permute(2, 0, 1))[0]
            self.outputs += [steps.transpose(0, 1), self.head(steps[-1])]
            self.outputs += [self.head(self.outputs[-1])]

    net = Net(
        {"head": nn.Linear(3, 3), "gru": nn.GRU(4, 3), "conv": nn.Conv1d(1, 4, 2)}
    )
    display = LayerSignalDisplay.from_module(net, X[:, None], name="$net")
    net(torch.tensor(X[:, None]).float())
    outputs = [output.detach().double().numpy() for output in net.outputs]
    assert display.layer_names == ["conv", "gru", "head", "head"]
    assert_allclose(display.std, [h.std() for h in outputs], rtol=1e-5)
    assert_allclose(display.signal_std, [(h - h.mean(0)).std() for h in outputs], 1e-4)
    assert_array_equal(display.line_.get_data(), [[1, 2, 3, 4], display.std])
    assert display.ax_.get_legend().get_texts()[0].get_text() == "$net"


def test_the_module_is_unchanged(plt, torch):
    nn = torch.nn
    net = nn.Sequential(
        nn.Embedding(9, 4, max_norm=0.1),
        nn.utils.parametrizations.spectral_norm(nn.Linear(4, 4)),
        nn.BatchNorm1d(4),
        nn.Dropout(),
        nn.Linear(4, 2),
    )
    before = {name: tensor.clone() for name, tensor in net.state_dict().items()}
    generator = torch.get_rng_state()
    LayerSignalDisplay.from_module(net, np.arange(9))
    with pytest.raises(ValueError, match="more than 1 value"):
        LayerSignalDisplay.from_module(net, np.arange(1))
    torch.testing.assert_close(net.state_dict(), before, rtol=0, atol=0)
    assert torch.equal(torch.get_rng_state(), generator)
    assert all(layer.training and not layer._forward_hooks for layer in net.modules())


def test_bad_module(torch):
    for module, message in [
        (MLPClassifier(), "got MLPClassifier.*from_estimator"),
        (torch.nn.ReLU(), "nothing to plot"),
        (torch.nn.LazyLinear(2), "'weight' is lazy"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            LayerSignalDisplay.from_module(module, X)
