"""One file for each kind of container. Importing it makes ``recognize`` try it."""

from sklearn_normkit._inputs.containers import dask, frame, sparse

__all__ = ["dask", "frame", "sparse"]
