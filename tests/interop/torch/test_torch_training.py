"""Converted models as parts of networks that train, and what cannot be converted."""

import io

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import load_wine
from sklearn.decomposition import PCA
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline

import sklearn_normkit as nk

from own_strategy import MidRange

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
X = np.random.default_rng(0).normal(5, 3, (20, 4))


def losses(module, loss, steps):
    optimizer, found = torch.optim.Adam(module.parameters(), 0.02), []
    for _ in range(steps):
        optimizer.zero_grad()
        (value := loss()).backward()
        optimizer.step()
        found.append(value.item())
    return found


def test_a_fitted_mlp_goes_on_training():
    data, y = load_wine(return_X_y=True)
    mlp = nk.MLPClassifier((8,), max_iter=5, random_state=0)
    model = make_pipeline(nk.StandardizeStrategy(), mlp).fit(data, y)
    module, x = nk.to_torch(model), torch.tensor(data, dtype=torch.float32)
    before = model.predict_proba(data)
    entropy = torch.nn.functional.cross_entropy
    found = losses(module, lambda: entropy(module.logits(x), torch.tensor(y)), 40)
    assert_allclose(found[0], -np.log(before[np.arange(len(y)), y]).mean(), 1e-5)
    assert found[-1] < found[0] / 10
    assert (model.predict_proba(data) == before).all()


def test_a_forecaster_trains_on_series_of_any_level(rng):
    level = 10 ** rng.uniform(0, 6, (200, 1, 1))
    waves = level * (3 + np.sin(np.arange(30) / 2 + rng.uniform(0, 7, (200, 2, 1))))
    past, future = torch.tensor(waves, dtype=torch.float32).split([24, 6], -1)
    scale, head = nk.to_torch(nk.PerSample()), torch.nn.Linear(24, 6)
    nk.initialize_module(head, random_state=0)

    def loss():
        return (scale.revert(head(scale(past)), past) / future - 1).square().mean()

    found = losses(head, loss, 150)
    assert found[0] > 0.1
    assert found[-1] < 1e-4


def test_gradients_do_not_flow_through_a_samples_statistics():
    x = torch.tensor(X[:, None], requires_grad=True)
    nk.to_torch(nk.PerSample())(x).sum().backward()
    assert_allclose(x.grad[:, 0], np.ones_like(X) / X.std(1, keepdims=True))


@pytest.mark.parametrize(
    "strategy", [nk.StandardizeStrategy, nk.RobustStrategy, MidRange]
)
@pytest.mark.parametrize("hidden_by", ["mask", "NaN"])
def test_an_empty_series_spoils_no_gradient_of_the_others(strategy, hidden_by):
    history = torch.tensor(X.reshape(4, 2, 10), dtype=torch.float32)
    mask = torch.ones(history.shape, dtype=torch.bool)
    (mask if hidden_by == "mask" else history)[0] = 0 if hidden_by == "mask" else np.nan
    scale, head = (
        nk.to_torch(nk.PerSample(strategy(fill_value=0))),
        torch.nn.Linear(10, 3),
    )

    def gradients(history, mask):
        forecast = scale.revert(
            head(scale(history, mask)), history, reference_mask=mask
        )
        return torch.autograd.grad(forecast[-3:].square().sum(), head.parameters())

    torch.testing.assert_close(
        gradients(history, mask), gradients(history[1:], mask[1:])
    )


@pytest.mark.filterwarnings(r"ignore:`torch\.jit\.\w+` is:DeprecationWarning")
def test_scripting_is_refused_with_the_ways_that_work():
    module = nk.to_torch(make_pipeline(nk.StandardizeStrategy()).fit(X))
    with pytest.raises(TypeError, match=r"StandardizeStrategy.*torch\.export"):
        torch.jit.script(torch.nn.Sequential(module, torch.nn.Linear(4, 1)))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_the_older_onnx_export_of_a_bare_per_sample():
    onnxruntime = pytest.importorskip("onnxruntime")
    series = X.reshape(4, 2, 10).astype(np.float32)
    file = io.BytesIO()
    module = nk.to_torch(nk.PerSample())
    torch.onnx.export(
        module, torch.tensor(series), file, input_names=["X"], dynamo=False
    )
    (found,) = onnxruntime.InferenceSession(file.getvalue()).run(None, {"X": -series})
    assert_allclose(found, nk.PerSample().transform(-series), atol=1e-5)


def test_what_cannot_be_converted_is_named():
    class Logs(nk.MinMaxStrategy):
        def transform(self, X, **options):
            return super().transform(np.log(np.abs(X)), **options)

    for model, message in [
        (make_pipeline(nk.MinMaxStrategy(), PCA()), "cannot convert PCA"),
        (nk.MultiInputHybrid([("a", PCA(), [0, 1])]), "(?s)PCA.*group 'a'"),
        (nk.NormalizedRegressor(), "(?s)LinearRegression.*the regressor"),
        (nk.PerGroup(by=0), "PerGroup"),
        (Logs(), "Logs.*overrides transform"),
    ]:
        with pytest.raises(ValueError, match=message):
            nk.to_torch(model.fit(X, X[:, 0]))
    by_name = nk.PerGroup(by="key", unseen="global")
    with pytest.raises(ValueError, match=r"PerGroup.*keys are text"):
        nk.to_torch(by_name.fit({"key": ["a", "b"] * 10, "x": X}))
    with pytest.raises(NotFittedError, match="RobustStrategy"):
        nk.to_torch(make_pipeline(nk.PerSample(), nk.RobustStrategy()))
    with pytest.raises(ValueError, match="float32"):
        nk.to_torch(nk.StandardizeStrategy().fit(X * 1e100))


def test_bad_input_to_a_module_is_named():
    module, x = nk.to_torch(nk.StandardizeStrategy().fit(X)), torch.tensor(X)
    with pytest.raises(ValueError, match="expecting 4 features"):
        module(x[:, :3])
    with pytest.raises(ValueError, match="mask has shape"):
        module(x, torch.ones(3, 2))
    with pytest.raises(TypeError, match="takes tensors"):
        module(X)
    with pytest.raises(TypeError, match="revert"):
        nk.to_torch(nk.PerSample()).inverse(x)
