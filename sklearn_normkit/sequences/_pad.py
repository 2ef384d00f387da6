"""Ragged sequences to one array, and back."""

import math
from collections.abc import Sequence
from typing import ClassVar, NamedTuple, Self

import numpy as np
from sklearn.utils import Tags

from sklearn_normkit._base.parameters import BOOLEAN, Constraints, is_integer, is_real
from sklearn_normkit._base.schema import Schema, check_width
from sklearn_normkit._base.transformer import Names, Transformer
from sklearn_normkit._engines import devices
from sklearn_normkit._engines.devices import Array
from sklearn_normkit._inputs import masks
from sklearn_normkit._inputs.alignment import mask_beside
from sklearn_normkit._inputs.container import as_array
from sklearn_normkit._inputs.coordinates import places
from sklearn_normkit._saving import Saved
from sklearn_normkit._sklearn import Rule
from sklearn_normkit.sequences._ragged import Ragged, read_sequences


class Form(NamedTuple):
    """How the fitted sequences came."""

    schema: Schema
    flat: bool
    """Without a channel axis."""
    tabular: bool
    """As the rows of a table."""


def _is_length(value: object) -> bool:
    return (
        value == "longest"
        if isinstance(value, str)
        else is_integer(value) and value > 0
    )


class PadSequences(Transformer[Form]):
    """Stack sequences of unequal length into one 3-D array.

    Parameters
    ----------
    length : int or "longest"
        The number of time steps in the result. "longest" takes it from the data in
        ``fit``, which is unsafe under cross-validation: a test fold may hold a longer
        sequence, and that is an error unless ``truncate`` is set.
    channel_axis : {1, -1}, default=1
        The channel axis of the result: 1 for sequences of shape (channels, time), -1
        for (time, channels). Nothing is transposed, so give the next scaler the same.
    pad_value : float, default=nan
        What fills the missing steps. Integer sequences become floats if their dtype
        cannot hold it.
    side : {"end", "start"}, default="end"
        Where to pad, and where to cut.
    truncate : bool, default=False
        Cut sequences that are too long, instead of raising.

    Attributes
    ----------
    length_ : int
        The number of time steps in the result.
    n_channels_ : int
        1-D sequences, and the rows of a 2-D array, have one channel.
    n_features_in_ : int
        The width of a 2-D array or frame; otherwise the number of channels.
    feature_names_in_ : ndarray of shape (`n_features_in_`,)
        The column names, if they are all strings: those of X if it was a frame, or
        those of its sequences if they were frames of shape (time, channels).

    Examples
    --------
    >>> from sklearn_normkit import PadSequences
    >>> pad = PadSequences(3)
    >>> X = pad.fit_transform([[1.0, 2.0], [3.0]])
    >>> X[:, 0]
    array([[ 1.,  2., nan],
           [ 3., nan, nan]])
    >>> pad.inverse_transform(X)
    [array([1., 2.]), array([3.])]
    """

    __metadata_request__inverse_transform: ClassVar = {"mask": True}
    _parameter_constraints: ClassVar[Constraints] = {
        "length": [Rule(_is_length, 'a positive integer or "longest"')],
        "channel_axis": [
            Rule(lambda v: is_integer(v) and v in (1, 2, -1, -2), "1 or -1")
        ],
        "pad_value": [Rule(is_real, "a number")],
        "side": [
            Rule(
                lambda v: isinstance(v, str) and v in ("end", "start"),
                '"end" or "start"',
            )
        ],
        "truncate": BOOLEAN,
    }

    length_: int
    n_channels_: int

    def __init__(
        self,
        length: int | str,
        *,
        channel_axis: int = 1,
        pad_value: float = math.nan,
        side: str = "end",
        truncate: bool = False,
    ) -> None:
        self.length = length
        self.channel_axis = channel_axis
        self.pad_value = pad_value
        self.side = side
        self.truncate = truncate

    def fit(self, X: Array, y: Array = None) -> Self:
        """Learn the number of channels, and the length if it is "longest".

        Parameters
        ----------
        X : list or object array of sequences, or a 2-D or 3-D array
        y : ignored

        Returns
        -------
        self : PadSequences
        """
        with self._fitting(X, y):
            data = read_sequences(X, self._time_axis)
            if not data.lengths:
                raise ValueError("X holds no sequences, so there is nothing to fit.")
            length = max(data.lengths) if self.length == "longest" else int(self.length)
            if length == 0:
                raise ValueError('Every sequence is empty, so length="longest" is 0.')
            self._check_lengths(data, length)
            schema = Schema.of(data.width or data.channels, data.labels)
            schema = schema._replace(coords=data.coords).arranged_as(X)
            form = Form(schema.counting(data.like), data.flat, data.width is not None)
            return self._assign(form, {"length_": length, "n_channels_": data.channels})

    def transform(self, X: Array) -> Array:
        """Pad the sequences, and stack them.

        Parameters
        ----------
        X : list or object array of sequences, or a 2-D or 3-D array

        Returns
        -------
        X_new : array of shape (n_samples, n_channels, length)
            Or (n_samples, length, n_channels) with ``channel_axis=-1``. If any
            sequence is a masked array so is the result, and its padding is masked.
        """
        form = self._fitted()
        self._check_params()
        data = read_sequences(X, self._time_axis, self.n_channels_)
        form.schema.check_home(data.like, self._name, "transform")
        if data.lengths:
            form.schema.check_labels(data.labels, self._name, not form.tabular)
        places(form.schema.coords, data.coords, (data.channels,), by_name=False)
        form.schema.check_unmoved(X)
        if form.tabular:
            check_width(data.width, form.schema.width, self._name)
        self._check_channels(data.channels)
        self._check_lengths(data, self.length_)
        return data.padded(self.length_, self.pad_value, self.side == "end")

    def inverse_transform(self, X: Array, *, mask: Array = None) -> list[Array]:
        """Strip the run of padding at ``side`` from each sample.

        Parameters
        ----------
        X : 3-D array
            Padded sequences. A step is padding if every channel is ``pad_value`` or
            masked.
        mask : array-like or True, default=None
            True or 1 at the real steps. If given, it alone tells the lengths, which
            is the only way once the padding has been filled.

        Returns
        -------
        sequences : list of arrays
            1-D if the fitted sequences were.
        """
        form = self._fitted()
        self._check_params()
        mask, X = mask_beside(mask, X), as_array(X)
        form.schema.check_home(X, self._name, "inverse_transform")
        if X.ndim != 3:
            raise ValueError(
                f"X must be 3-D, as from transform, but has shape {tuple(X.shape)}."
            )
        axis = 3 - self._time_axis
        self._check_channels(X.shape[axis])
        real = self._real_steps(X, mask, axis)
        steps = real.shape[1]
        if self.side == "start":
            real = real[:, ::-1]
        lengths = (real * np.arange(1, steps + 1)).max(axis=1, initial=0).tolist()

        channels = 0 if form.flat else slice(None)
        sequences = []
        for row, length in enumerate(lengths):
            time = slice(length) if self.side == "end" else slice(steps - length, None)
            part = X[row, channels, time] if axis == 1 else X[row, time, channels]
            sequences.append(devices.copied(part))
        return sequences

    def get_feature_names_out(
        self, input_features: Sequence[str] | Names | None = None
    ) -> Names:
        """The names of the result's channels: "x0", "x1" and so on.

        Parameters
        ----------
        input_features : array-like of str, default=None
            Names for the input's features. They carry over if those are channels,
            rather than the time steps of a table.

        Returns
        -------
        names : ndarray of str objects, of shape (`n_channels_`,)
        """
        names = super().get_feature_names_out(input_features)
        return np.array(["x0"], dtype=object) if self._fitted().tabular else names

    @property
    def _time_axis(self) -> int:
        return 2 if self.channel_axis in (1, -2) else 1

    def _real_steps(self, X: Array, mask: Array, axis: int) -> np.ndarray:
        """Shape (samples, time): where some channel is not padding."""
        xp = devices.namespace(X)
        if mask is not None:
            real = masks.read_mask(mask, tuple(X.shape), axis, X)
        elif math.isnan(self.pad_value):
            real = X == X
        elif (padding := masks.padding_value(self.pad_value, X)) is not None:
            real = padding != X
        else:
            real = None
        shape = (X.shape[0], X.shape[3 - axis])
        if mask is None and isinstance(X, np.ma.MaskedArray):
            shown = ~np.ma.getmaskarray(X)
            real = shown if real is None else np.asarray(real) & shown
        if real is None:
            return np.ones(shape, bool)
        return np.broadcast_to(devices.to_host(xp.any(real, axis=axis)), shape)

    def _check_channels(self, channels: int) -> None:
        layout = "(channels, time)" if self._time_axis == 2 else "(time, channels)"
        hint = f" With channel_axis={self.channel_axis}, a sequence is {layout}."
        check_width(channels, self.n_channels_, self._name, hint)

    def _check_lengths(self, data: Ragged, length: int) -> None:
        longest = max(data.lengths, default=0)
        if longest > length and not self.truncate:
            raise ValueError(
                f"Sequence {data.lengths.index(longest)} has {longest} steps, but "
                f"length={self.length!r} allows {length}. Raise length, or set "
                "truncate=True to cut it."
            )

    def _loaded(self, fields: Saved) -> Form:
        return Form(**fields)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        # It takes any array, but the tag also promises that the inverse returns one.
        tags.array_api_support = False
        return tags
