"""N-D arrays, or several inputs, to one table, and back."""

import functools
import math
from collections.abc import Hashable, Sequence
from typing import NamedTuple, Self

import numpy as np

from sklearn_normkit._base.schema import Schema, check_width
from sklearn_normkit._base.transformer import Names, Transformer
from sklearn_normkit._engines import devices
from sklearn_normkit._engines.devices import Array
from sklearn_normkit._inputs import frames, names, several
from sklearn_normkit._inputs.arrangements import Arrangements, arrangements_of, restored
from sklearn_normkit._inputs.axes import Axes
from sklearn_normkit._inputs.container import as_array, nan_for_masked
from sklearn_normkit._inputs.containers import dask
from sklearn_normkit._saving import Saved

Shape = tuple[int, ...]


class Layout(NamedTuple):
    """The sample shape and the columns of each input. A lone array has the key None."""

    schema: Schema
    shapes: dict[Hashable, Shape]
    columns: dict[Hashable, list[Hashable] | None]
    container: str | None


class Flatten(Transformer[Layout]):
    """Lay each sample out as one row, in C order; several inputs go side by side.

    Masked arrays keep their masks, and Dask arrays stay lazy. A ``DataArray`` gets the
    fitted order of its dimensions and labels back. The result may be a view of X.

    Attributes
    ----------
    n_features_in_ : int
        The length of axis 1, or the number of inputs.
    n_features_out_ : int
        The width of the result.
    feature_names_in_ : ndarray of shape (`n_features_in_`,)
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

    n_features_out_: int

    def fit(self, X: Array, y: Array = None) -> Self:
        """Learn the shape of a sample.

        Parameters
        ----------
        X : array-like, dict, tuple, MultiInput or structured array
        y : ignored

        Returns
        -------
        self : Flatten
        """
        with self._fitting(X, y):
            given, arrays = _read(X)
            if any(array.shape[0] == 0 for array in arrays.values()):
                raise ValueError("X has no samples, so there is nothing to fit.")
            shapes = {key: tuple(array.shape[1:]) for key, array in arrays.items()}
            container = several.kind_of(X)
            width = len(arrays) if container else arrays[None].shape[1]
            schema = Schema.of(width, frames.labels(X)).counting(_leader(arrays))
            schema = schema._replace(arrangements=arrangements_of(given) or None)
            layout = Layout(schema, shapes, several.columns_of(given), container)
            size = sum(map(math.prod, shapes.values()))
            return self._assign(layout, {"n_features_out_": size})

    def transform(self, X: Array) -> Array:
        """Flatten X.

        Parameters
        ----------
        X : array-like, dict, tuple, MultiInput or structured array
            With the inputs and the sample shapes that were fitted.

        Returns
        -------
        X_new : array of shape (n_samples, `n_features_out_`)
        """
        layout = self._fitted()
        given, arrays = _read(X, layout.schema.arrangements)
        framed = frames.is_frame(X) or layout.schema.feature_names is not None
        several.check_keys(arrays, layout.shapes, framed=framed)
        like = _leader(arrays)
        layout.schema.check_home(like, self._name, "transform")
        layout.schema.check_labels(frames.labels(X), self._name)
        columns, tables = several.columns_of(given), []
        for key, shape in layout.shapes.items():
            array = arrays[key]
            if key is not None:
                names.check_same(layout.columns[key], columns[key])
            self._check_shape(key, tuple(array.shape[1:]), shape)
            if devices.is_foreign(like):
                array = devices.move(nan_for_masked(array), like)
            tables.append(_reshaped(array, (math.prod(shape),)))
        if any(map(devices.is_dask, tables)):
            return dask.side_by_side(tables)
        indexed = [value for value in given.values() if hasattr(value, "iloc")]
        return self._as_requested(_side_by_side(tables), next(iter(indexed), None))

    def inverse_transform(self, X: Array) -> Array:
        """Give each row its shape back.

        Parameters
        ----------
        X : array-like of shape (n_samples, `n_features_out_`)

        Returns
        -------
        X_original : array, or the fitted kind of container
        """
        layout = self._fitted()
        found = names.feature_names(frames.labels(X))
        if found is not None:
            names.check_same(self.get_feature_names_out(), found)
        table = _as_lazy_array(X, "X")
        layout.schema.check_home(table, self._name, "inverse_transform")
        if table.ndim != 2:
            raise ValueError(f"X must be 2-D, but has shape {tuple(table.shape)}.")
        check_width(table.shape[1], self.n_features_out_, self._name)
        arrays, start = {}, 0
        for key, shape in layout.shapes.items():
            stop = start + math.prod(shape)
            arrays[key] = _reshaped(table[:, start:stop], shape)
            start = stop
        if layout.container:
            return several.build(layout.container, arrays)
        return arrays[None] if found is None else self._as_requested(arrays[None], X)

    def get_feature_names_out(
        self, input_features: Sequence[str] | Names | None = None
    ) -> Names:
        """The names of the result's columns, such as "x0_3" or "seq_0_3".

        Parameters
        ----------
        input_features : array-like of str, default=None
            Names for the indices of axis 1, or for the inputs.

        Returns
        -------
        names : ndarray of str objects, of shape (`n_features_out_`,)
        """
        stems, layout = super().get_feature_names_out(input_features), self._fitted()
        if layout.container is None:
            parts = [(stem, layout.shapes[None][1:]) for stem in stems]
        else:
            parts = []
            for stem, (key, shape) in zip(stems, layout.shapes.items(), strict=True):
                stem = key if input_features is None and isinstance(key, str) else stem
                if (columns := layout.columns[key]) is None:
                    parts.append((stem, shape))
                else:
                    parts += [(f"{stem}_{column}", ()) for column in columns]
        found = [
            "_".join(map(str, (stem, *index)))
            for stem, shape in parts
            for index in np.ndindex(shape)
        ]
        return np.array(found, dtype=object)

    def _check_shape(
        self, key: Hashable, found: tuple[int, ...], shape: tuple[int, ...]
    ) -> None:
        if found == shape:
            return
        detail = f"has samples of shape {found}, but those in fit had shape {shape}."
        if key is None:
            check_width(found[0], shape[0], self._name, f" It {detail}")
        what = "X" if key is None else f"Input {key!r}"
        raise ValueError(
            f"{what} {detail} Give sequences one length with PadSequences."
        )

    # skops stores a dict's keys as text, from which None would not come back.
    def _saved(self, state: Layout) -> Saved:
        return {
            "shapes": list(state.shapes.items()),
            "columns": list(state.columns.items()),
            "container": state.container,
        }

    def _loaded(self, fields: Saved) -> Layout:
        shapes, columns = dict(fields["shapes"]), dict(fields["columns"])
        return Layout(fields["schema"], shapes, columns, fields["container"])


def _read(
    X: Array, fitted: Arrangements | None = None
) -> tuple[dict[Hashable, Array], dict[Hashable, Array]]:
    """The inputs in their ``fitted`` arrangement, and as arrays. A lone array has the
    key None."""
    inputs = several.inputs_of(X)
    given = restored({None: X} if inputs is None else inputs, fitted)
    if inputs is None:
        array = _as_lazy_array(given[None], "X")
        Axes.of(array.shape)
        return given, {None: array}
    several.count_samples(given)
    return given, {k: _as_lazy_array(v, f"Input {k!r}") for k, v in given.items()}


def _as_lazy_array(X: Array, name: str) -> Array:
    """As ``as_array``, but a Dask array stays one."""
    if not devices.is_dask(X):
        return as_array(X, name)
    if frames.is_dask_frame(X):
        raise TypeError(f"{name} is a Dask frame. Convert it with .to_dask_array().")
    as_array(np.empty(0, X.dtype), name)  # refuses what is not numeric
    unknown = math.isnan(math.prod(X.shape[1:]))
    return X.copy().compute_chunk_sizes() if unknown else X


def _reshaped(array: Array, shape: tuple[int, ...]) -> Array:
    """``array`` with samples of this shape."""
    if not devices.is_dask(array):
        return devices.namespace(array).reshape(array, (array.shape[0], *shape))
    # Chunk by chunk, which works for an unknown number of samples too.
    whole = array.rechunk(dict.fromkeys(range(1, array.ndim), -1))
    return whole.map_blocks(
        functools.partial(_reshaped, shape=shape),
        chunks=(whole.chunks[0], *((length,) for length in shape)),
        drop_axis=list(range(1, array.ndim)),
        new_axis=list(range(1, len(shape) + 1)),
        meta=np.empty_like(array._meta, shape=(0,) * (len(shape) + 1)),
    )


def _leader(arrays: dict[Hashable, Array]) -> Array:
    """The input whose library and device the others follow."""
    return next(filter(devices.is_foreign, arrays.values()), None)


def _side_by_side(tables: list[Array]) -> Array:
    if len(tables) == 1:
        return tables[0]
    if any(isinstance(table, np.ma.MaskedArray) for table in tables):
        return np.ma.concatenate(tables, axis=1)
    xp = devices.namespace(tables[0])
    dtype = several.common_dtype(tables)
    return xp.concat([xp.astype(table, dtype, copy=False) for table in tables], axis=1)
