"""A deep MLP that trains only from a better start, and two cases where none is needed.

Ten ReLU layers learn the digits by plain SGD at scikit-learn's default rate. With the
built-in weights, each layer passes on less of the input, and little reaches the end.
"""

import warnings

from sklearn.datasets import load_digits
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import train_test_split

from sklearn_normkit import LSUV, HeNormal, MLPClassifier, Orthogonal

# Every network gets the same 60 epochs, converged or not.
warnings.simplefilter("ignore", ConvergenceWarning)

X, y = load_digits(return_X_y=True)
X_train, X_test, y_train, y_test = train_test_split(
    X / 16, y, stratify=y, random_state=0
)

deep = {"hidden_layer_sizes": (32,) * 10}
networks = {
    "deep, SGD": {**deep, "solver": "sgd"},
    "deep, Adam": {**deep, "solver": "adam"},
    "one layer, Adam": {"hidden_layer_sizes": (100,), "solver": "adam"},
}
starts = {
    "built-in": {},
    "He normal": {"weight_init": HeNormal(), "bias_init": "zeros"},
    "orthogonal": {"weight_init": Orthogonal(gain=2**0.5), "bias_init": "zeros"},
    "LSUV": {"weight_init": LSUV(), "bias_init": "zeros"},
}

print(f"{'Test accuracy':<14}" + "".join(f"{name:>17}" for name in networks))
for name, start in starts.items():
    scores = [
        MLPClassifier(**network, **start, max_iter=60, random_state=0)
        .fit(X_train, y_train)
        .score(X_test, y_test)
        for network in networks.values()
    ]
    print(f"{name:<14}" + "".join(f"{score:>17.2f}" for score in scores))

print(
    "\nThe start decides whether the deep network learns by SGD. With Adam it matters"
    "\nfar less, and on these data a single hidden layer does as well from any start."
)
