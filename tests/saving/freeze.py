"""Writes those fixtures of the current format that do not exist yet."""

import pickle
import warnings
from pathlib import Path

from sklearn.exceptions import ConvergenceWarning

from sklearn_normkit._saving import FORMAT

from guarded_cases import MODELS
from saved_cases import NAMES, make, results

# These hold scikit-learn's own estimators, which only it could keep loadable.
LEFT_OUT = ("channels", "regressor")


def with_results():
    return {
        name: (pickle.dumps(tuple(make(name))), results(*make(name)))
        for name in NAMES
        if name not in LEFT_OUT
    }


def with_guards():
    return {name: pickle.dumps(build()) for name, build in MODELS.items()}


if __name__ == "__main__":
    warnings.simplefilter("ignore", ConvergenceWarning)
    for stem, freeze in (("format", with_results), ("guards", with_guards)):
        path = Path(__file__).with_name(f"{stem}_{FORMAT}.pickle")
        if not path.exists():
            path.write_bytes(pickle.dumps(freeze()))
