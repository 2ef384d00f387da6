"""N-D arrays, or several inputs, to one table, and back."""

import math
from typing import Any, Self

import numpy as np
from sklearn.utils import Tags

from sklearn_normkit._engines import devices
from sklearn_normkit._engines.devices import Array
from sklearn_normkit._estimator import Transformer
from sklearn_normkit._inputs import frames, names, several
from sklearn_normkit._inputs.arrays import as_array, nan_for_masked
from sklearn_normkit._inputs.reading import resolve_axis


class Flatten(Transformer):
    """Lay each sample out as one row, in C order; several inputs go side by side.

    Masked arrays keep their masks. The result may be a view of X.

    Attributes
    ----------
    n_features_in_ : int
        The length of axis 1, or the number of inputs.
    n_features_out_ : int
        The width of the result.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The column names, if X was a frame with names that are all strings.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_normkit import Flatten, MultiInput
    >>> X = MultiInput(seq=np.zeros((5, 2, 3)), age=np.ones(5))
    >>> flatten = Flatten().fit(X)
    >>> flatten.transform(X).shape
    (5, 7)
    >>> flatten.get_feature_names_out()[-2:]
    array(['seq_1_2', 'age'], dtype=object)
    """

    _private_state = ("_shapes", "_columns", "_container")

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn the shape of a sample.

        Parameters
        ----------
        X : array-like, dict, tuple, MultiInput or structured array
        y : ignored

        Returns
        -------
        self : Flatten
        """
        with self._fitting(X, y, reset=True):
            given, arrays = _read(X)
            if several.count_samples(arrays) == 0:
                raise ValueError("X has no samples, so there is nothing to fit.")
            self._shapes = {
                key: tuple(array.shape[1:]) for key, array in arrays.items()
            }
            self._columns = {key: _names(value) for key, value in given.items()}
            self._container = several.kind_of(X)
            self.n_features_out_ = sum(map(math.prod, self._shapes.values()))
            self.n_features_in_ = (
                len(arrays) if self._container else arrays[None].shape[1]
            )
            self._record_labels(frames.labels(X))
            self._record_home(_leader(arrays))
        return self

    def transform(self, X: Any) -> Any:
        """Flatten X.

        Parameters
        ----------
        X : array-like, dict, tuple, MultiInput or structured array
            With the inputs and the sample shapes that were fitted.

        Returns
        -------
        X_new : array of shape (n_samples, n_features_out_)
        """
        self._check_fitted()
        given, arrays = _read(X)
        several.check_keys(arrays, self._shapes)
        like = _leader(arrays)
        self._check_home(like, "transform")
        self._check_labels(frames.labels(X))
        samples, tables = several.count_samples(arrays), []
        for key, shape in self._shapes.items():
            array = arrays[key]
            if key is not None:
                names.check_same(self._columns[key], _names(given[key]))
            self._check_shape(key, tuple(array.shape[1:]), shape)
            if devices.is_foreign(like):
                array = devices.move(nan_for_masked(array), like)
            xp = devices.namespace(array)
            tables.append(xp.reshape(array, (samples, math.prod(shape))))
        framed = [value for value in given.values() if hasattr(value, "iloc")]
        return self._as_requested(_side_by_side(tables), next(iter(framed), None))

    def inverse_transform(self, X: Any) -> Any:
        """Give each row its shape back.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features_out_)

        Returns
        -------
        X_original : array, or the fitted kind of container
        """
        self._check_fitted()
        found = names.feature_names(frames.labels(X))
        if found is not None:
            names.check_same(self.get_feature_names_out(), found)
        table = as_array(X)
        self._check_home(table, "inverse_transform")
        if table.ndim != 2:
            raise ValueError(f"X must be 2-D, but has shape {tuple(table.shape)}.")
        self._check_width(table.shape[1], self.n_features_out_)
        xp, arrays, start = devices.namespace(table), {}, 0
        for key, shape in self._shapes.items():
            stop = start + math.prod(shape)
            arrays[key] = xp.reshape(table[:, start:stop], (table.shape[0], *shape))
            start = stop
        if self._container:
            return several.build(self._container, arrays)
        return arrays[None] if found is None else self._as_requested(arrays[None], X)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """The names of the result's columns, such as "x0_3" or "seq_0_3".

        Parameters
        ----------
        input_features : array-like of str, default=None
            Names for the indices of axis 1, or for the inputs.

        Returns
        -------
        names : ndarray of str objects, of shape (n_features_out_,)
        """
        stems = super().get_feature_names_out(input_features)
        if self._container is None:
            parts = [(stem, self._shapes[None][1:]) for stem in stems]
        else:
            parts = []
            for stem, (key, shape) in zip(stems, self._shapes.items(), strict=True):
                stem = key if input_features is None and isinstance(key, str) else stem
                if self._columns[key] is None:
                    parts.append((stem, shape))
                else:
                    parts += [(f"{stem}_{column}", ()) for column in self._columns[key]]
        found = [
            "_".join(map(str, (stem, *index)))
            for stem, shape in parts
            for index in np.ndindex(shape)
        ]
        return np.array(found, dtype=object)

    def _check_shape(
        self, key: Any, found: tuple[int, ...], shape: tuple[int, ...]
    ) -> None:
        if found == shape:
            return
        detail = f"has samples of shape {found}, but those in fit had shape {shape}."
        if key is None:
            self._check_width(found[0], shape[0], f" It {detail}")
        what = "X" if key is None else f"Input {key!r}"
        raise ValueError(
            f"{what} {detail} Give sequences one length with PadSequences."
        )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.array_api_support = True
        tags.input_tags.allow_nan = True
        tags.input_tags.three_d_array = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32", "float16"]
        return tags


def _read(X: Any) -> tuple[dict[Any, Any], dict[Any, Array]]:
    """The inputs as given, and as arrays. A lone array has the key None."""
    given = several.inputs_of(X)
    if given is None:
        array = as_array(X)
        resolve_axis(None, tuple(array.shape))
        return {None: X}, {None: array}
    several.count_samples(given)
    return given, {
        key: as_array(value, f"Input {key!r}") for key, value in given.items()
    }


def _names(X: Any) -> list[str] | None:
    found = names.feature_names(frames.labels(X))
    return None if found is None else found.tolist()


def _leader(arrays: dict[Any, Array]) -> Array:
    """The input whose library and device the others follow."""
    return next(filter(devices.is_foreign, arrays.values()), None)


def _side_by_side(tables: list[Array]) -> Array:
    if len(tables) == 1:
        return tables[0]
    if any(isinstance(table, np.ma.MaskedArray) for table in tables):
        return np.ma.concatenate(tables, axis=1)
    xp = devices.namespace(tables[0])
    if len(set(map(devices.is_floating, tables))) > 1 and xp is not np:
        # The array API does not promote integers to floats.
        wide = devices.widest_float(tables[0])
        tables = [t if devices.is_floating(t) else xp.astype(t, wide) for t in tables]
    return xp.concat(tables, axis=1)
