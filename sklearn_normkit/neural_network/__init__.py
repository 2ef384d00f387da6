"""scikit-learn's MLPs with a choice of initial weights."""

from sklearn_normkit.neural_network._lsuv import LSUV
from sklearn_normkit.neural_network._mlp import MLPClassifier, MLPRegressor

__all__ = ["LSUV", "MLPClassifier", "MLPRegressor"]
