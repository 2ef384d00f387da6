"""scikit-learn's MLPs with a choice of initial weights, and the same for torch."""

from sklearn_normkit.neural_network._lsuv import LSUV
from sklearn_normkit.neural_network._mlp import MLPClassifier, MLPRegressor
from sklearn_normkit.neural_network._module import initialize_module

__all__ = ["LSUV", "MLPClassifier", "MLPRegressor", "initialize_module"]
