"""Writes the fixture of the current format, once: each model with its results."""

import pickle
import warnings
from pathlib import Path

from sklearn.exceptions import ConvergenceWarning

from sklearn_normkit._saving import FORMAT

from saved_cases import NAMES, make, results

# These hold scikit-learn's own estimators, which only it could keep loadable.
LEFT_OUT = ("channels", "regressor")

if __name__ == "__main__":
    warnings.simplefilter("ignore", ConvergenceWarning)
    frozen = {
        name: (pickle.dumps(tuple(make(name))), results(*make(name)))
        for name in NAMES
        if name not in LEFT_OUT
    }
    with Path(__file__).with_name(f"format_{FORMAT}.pickle").open("xb") as file:
        pickle.dump(frozen, file)
