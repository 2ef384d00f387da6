"""Print what is installed, for bug reports."""

import platform
from importlib import metadata

from sklearn_normkit._engines import choice, gpu
from sklearn_normkit._engines.threads import thread_count
from sklearn_normkit._version import __version__

_LIBRARIES = (
    *("scikit-learn", "numpy", "scipy", "joblib", "narwhals", "array-api-compat"),
    *("pandas", "polars", "torch", "jax", "dask", "skl2onnx", "matplotlib", "tqdm"),
    *("triton", "pyarrow", "xarray", "zarr", "h5py", "onnxruntime"),
)


def show_versions() -> None:
    """Print the engine in use, its threads, and the versions of related libraries.

    Examples
    --------
    >>> from sklearn_normkit import show_versions
    >>> show_versions()
     sklearn-normkit: ...
              engine: ...
    """
    rows = {
        "sklearn-normkit": __version__,
        "engine": choice.describe(),
        "on a GPU": gpu.describe(),
        "threads": str(thread_count()),
        "python": f"{platform.python_version()} on {platform.platform()}",
    }
    for library in _LIBRARIES:
        # Reading the metadata avoids importing the library.
        distribution = next(iter(metadata.distributions(name=library)), None)
        if distribution is None:
            rows[library] = "not installed"
        else:
            rows[library] = distribution.version
    for name, value in rows.items():
        print(f"{name:>16}: {value}")
