"""How a scaler learns: one summary per batch, merged into what it has."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from scipy.sparse import issparse

from sklearn_normkit._base.estimator import is_real
from sklearn_normkit._base.streaming import StreamingTransformer
from sklearn_normkit._engines import devices
from sklearn_normkit._engines.batch import Batch
from sklearn_normkit._engines.summaries import InfinityError
from sklearn_normkit._inputs import frames, masks, names
from sklearn_normkit._inputs.containers import dask
from sklearn_normkit._inputs.reading import read_batch, resolve_axis
from sklearn_normkit._math import Affine
from sklearn_normkit._math.summary import concatenate, pool
from sklearn_normkit._warnings import warn


class _Seen(NamedTuple):
    """What some data has taught."""

    summary: Any
    mask_hid: bool

    def merge(self, other: "_Seen") -> "_Seen":
        return _Seen(self.summary.merge(other.summary), self.mask_hid or other.mask_hid)


class ScalerFitting(StreamingTransformer):
    """The fitting half of a scaler. A subclass names its summary and reads it."""

    _summary_type: ClassVar[Any]
    _private_state = ("_summary", "_affine", "_width", "_pooled")
    _fixed = False
    _given_labels: list[Any] | None = None
    """The index of the series that fixed statistics came in, if they did."""
    _pooled = False
    """Whether the statistics were made with ``channel_axis=None``."""

    channel_axis: int | None
    mask_value: float | None
    n_samples_seen_: Any
    _summary: Any
    _affine: Affine
    _width: int | None = None
    """What the channel axis, or without one a table's width, must measure."""

    def _summarize(self, batch: Batch) -> Any:
        raise NotImplementedError

    def _derive(self, summary: Any, known: np.ndarray) -> tuple[Affine, dict[str, Any]]:
        """The map and the fitted attributes: NaN where a channel is not ``known``."""
        raise NotImplementedError

    def _refuse_sparse(self) -> None:
        """Raise unless the map keeps 0 at 0."""
        raise NotImplementedError

    # Learning ---------------------------------------------------------------------

    def _learn(self, X: Any, y: Any, weight: Any, mask: Any, method: str) -> None:
        if devices.is_dask(X):
            self._adopt(dask.compute(self._learn_lazily(X, weight, mask)))
        else:
            batch = self._read(X, mask, self.mask_value, weight)
            self._meet(X, batch, method)
            self._absorb(self._observe(batch), batch.values)
        if method == "fit":
            self._check_learned()

    def _learn_lazily(self, X: Any, weight: Any, mask: Any) -> Any:
        twin, empty = self._copy(), dask.stand_in(X)
        twin._meet(empty, twin._read(empty, None, self.mask_value), "partial_fit")
        spans = dask.reduce_chunks(
            twin._observe_chunk,
            _Seen.merge,
            X,
            weight,
            mask,
            resolve_axis(self.channel_axis, empty.shape),
            split_channels=self.mask_value is None,
        )
        return dask.lazily(twin._with_spans, *spans)

    def _observe_chunk(self, X: Any, weight: Any, mask: Any) -> _Seen:
        return self._observe(self._read(X, mask, self.mask_value, weight))

    def _with_spans(self, *spans: _Seen) -> Self:
        twin = self._copy()
        summary = concatenate([span.summary for span in spans])
        twin._absorb(_Seen(summary, any(span.mask_hid for span in spans)), None)
        return twin

    def _read(self, X: Any, mask: Any, padding: Any, weight: Any = None) -> Batch:
        if issparse(X):
            self._refuse_sparse()
        if "_affine" in self.__dict__ and self._pooled != (self.channel_axis is None):
            kept = "one statistic for everything" if self._pooled else "one per channel"
            raise ValueError(
                f"channel_axis was changed to {self.channel_axis}, but the scaler was "
                f"fitted to keep {kept}. Call fit again."
            )
        return read_batch(
            X, self.channel_axis, mask=mask, mask_value=padding, sample_weight=weight
        )

    def _meet(self, X: Any, batch: Batch, method: str) -> None:
        """Record the columns of the first batch, and hold later ones to them."""
        labels = frames.labels(X)
        if self._has_data:
            self._check_home(batch.values, method)
            self._check_labels(labels)
            self._check_channels(batch)
            return
        if self._fixed:
            names.check_order(self._given_labels, labels)
            self._check_channels(batch)
        self._record_labels(labels)
        self._width = self._width_of(batch)

    def _check_order(self, labels: list[Any] | None) -> None:
        super()._check_order(labels)
        names.check_order(self._given_labels, labels)

    def _width_of(self, batch: Batch) -> int | None:
        if self.channel_axis is not None:
            return batch.channels
        return batch.values.shape[1] if batch.values.ndim == 2 else None

    def _check_channels(self, batch: Batch) -> None:
        found = self._width_of(batch)
        if found is not None and self._width is not None and found != self._width:
            hint = (
                f" X has shape {tuple(batch.values.shape)}, and "
                f"channel_axis={self.channel_axis}."
            )
            self._check_width(found, self._width, hint)

    def _observe(self, batch: Batch) -> _Seen:
        with self._explaining_infinity(batch):
            summary = self._summarize(batch)
        pooled = pool(summary) if self.channel_axis is None else summary
        return _Seen(pooled, masks.hides(batch.keep))

    def _absorb(self, seen: _Seen, like: Any) -> None:
        if seen.mask_hid:
            self._needs_mask = True
        had_data = self._has_data
        if not had_data and not np.count_nonzero(seen.summary.weight):
            return
        if not had_data:
            self._record_home(like)
        if self._fixed:
            self._publish(self._summary)
        else:
            self._publish(
                self._summary.merge(seen.summary) if had_data else seen.summary
            )

    def _publish(self, summary: Any) -> None:
        """Set everything that follows from a summary and the current parameters."""
        weight = summary.weight
        if np.count_nonzero(np.isinf(weight)):
            raise ValueError(
                "The weights add up to more than float64 can hold. Divide "
                "sample_weight by a constant; the statistics will not change."
            )
        known = np.ones(len(weight), bool) if self._fixed else weight > 0.0
        with np.errstate(all="ignore"):
            self._affine, attributes = self._derive(summary, known)
            attributes["n_samples_seen_"] = weight.copy()
            if devices.is_foreign(self._home):
                attributes = {
                    name: None if value is None else devices.move(value, self._home)
                    for name, value in attributes.items()
                }
        self.__dict__.update(attributes)
        self._summary, self._pooled = summary, self.channel_axis is None
        self.n_features_in_ = self._width or 1

    def _check_learned(self) -> None:
        if not self._has_data:
            raise ValueError(
                f"{type(self).__name__} has nothing to fit: X has no samples, or every "
                "value is NaN, masked or has a weight of zero."
            )
        if not self._affine.complete:
            empty = self._channel_names(np.flatnonzero(self._summary.weight == 0))
            warn(
                f"The channels {empty} have no data to fit: every value is NaN, masked "
                "or has zero weight. They give NaN until partial_fit brings some."
            )

    def _channel_names(self, indices: Any) -> str:
        known = self.__dict__.get("feature_names_in_")
        return names.brief([int(i) if known is None else known[i] for i in indices])

    @contextmanager
    def _explaining_infinity(self, batch: Batch, chosen: Any = None) -> Iterator[None]:
        try:
            yield
        except InfinityError as error:
            where = ""
            indices = [at if chosen is None else chosen[at] for at in error.channels]
            # A Dask chunk may hold some channels only, and cannot tell which.
            whole = chosen is not None or batch.channels == self._width
            if self.channel_axis is not None and whole:
                where = f" in the channels {self._channel_names(indices)}"
            raise ValueError(
                f"X contains infinity{where}. If those values are absent, replace them "
                "with NaN or hide them with a mask."
            ) from None

    # Merging ----------------------------------------------------------------------

    def _check_mergeable(self, other: Self) -> None:
        if self._fixed or other._fixed:
            raise ValueError(
                "A scaler made by from_stats is fixed, and has no count to weigh its "
                "statistics by, so it cannot be merged. Fit one on data instead."
            )
        for scaler in (self, other):
            if (
                "_width" not in scaler.__dict__
            ):  # one that saw only empty batches has it
                scaler._check_fitted()
        mine, theirs = self.get_params(), other.get_params()
        for params in (mine, theirs):
            if params["dtype"] is not None:
                params["dtype"] = devices.dtype_name(params["dtype"])
        for name in sorted(mine.keys() - {"copy"}):
            if not _same(mine[name], theirs[name]):
                raise ValueError(
                    f"Cannot merge scalers with different parameters: {name} is "
                    f"{mine[name]!r} in one and {theirs[name]!r} in the other."
                )

    def _merged(self, other: Self) -> Self:
        if len({self._width, other._width} - {None}) > 1:
            raise ValueError(
                f"Cannot merge a scaler fitted on {self._width} channels (features) "
                f"with one fitted on {other._width}."
            )
        if not self._has_data:
            self, other = other, self
        twin = self._copy()
        twin._join_labels(other)
        if other._has_data:
            twin._check_home(other._home, "merge")
            twin._absorb(_Seen(other._summary, False), None)
        return twin

    # Fixed statistics -------------------------------------------------------------

    @classmethod
    def _from_summary(cls, summary: Any, labels: Any, params: dict[str, Any]) -> Self:
        scaler = cls(**params)
        scaler._check_params()
        scaler._given_labels = labels
        scaler._fix(summary)
        return scaler

    def _fix(self, summary: Any) -> None:
        channels = len(summary.weight)
        if self.channel_axis is None and channels > 1:
            raise ValueError(
                "channel_axis=None keeps one statistic for everything, but statistics "
                f"for {channels} channels were given."
            )
        self._fixed, self._home = True, None
        self._width = None if self.channel_axis is None else channels
        self._publish(summary)

    def _reset(self) -> None:
        summary = self.__dict__.get("_summary")
        super()._reset()
        if self._fixed:
            self._fix(summary)

    def __sklearn_clone__(self) -> Self:
        twin = super().__sklearn_clone__()
        if self._fixed:
            twin._given_labels = self._given_labels
            twin._fix(self._summary)
        return twin

    # Saving -----------------------------------------------------------------------

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        if "_summary" in state:
            state["_summary"] = self._summary._asdict()
            state["_affine"] = self._affine._asdict()
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "_summary" in state:
            self._summary = self._summary_type(**state["_summary"])
            self._affine = Affine(**state["_affine"])


def _same(a: Any, b: Any) -> bool:
    return bool(np.array_equal(a, b) or (is_real(a) and a != a and b != b))
