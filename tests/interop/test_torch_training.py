"""Converted models as parts of networks that train, and what cannot be converted."""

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


def test_what_cannot_be_converted_is_named():
    class Logs(nk.MinMaxStrategy):
        def transform(self, X, **options):
            return super().transform(np.log(np.abs(X)), **options)

    for model, message in [
        (make_pipeline(nk.MinMaxStrategy(), PCA()), "cannot convert PCA"),
        (nk.MultiInputHybrid([("a", PCA(), [0, 1])]), "(?s)PCA.*group 'a'"),
        (nk.NormalizedRegressor(), "(?s)LinearRegression.*the regressor"),
        (nk.PerSample(MidRange()), "PerSample.*MidRange"),
        (nk.PerGroup(by=0), "PerGroup"),
        (Logs(), "Logs.*overrides transform"),
    ]:
        with pytest.raises(ValueError, match=message):
            nk.to_torch(model.fit(X, X[:, 0]))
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
