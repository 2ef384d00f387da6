"""Each column, channel or input scaled its own way."""

import sys
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.utils import Bunch

from sklearn_normkit import _sklearn
from sklearn_normkit._base.streaming import supports
from sklearn_normkit._engines import devices
from sklearn_normkit._inputs import frames, names, several
from sklearn_normkit._inputs.arrays import as_array
from sklearn_normkit._inputs.containers import dask
from sklearn_normkit._inputs.reading import resolve_axis
from sklearn_normkit.compose._groups import Group, check_placement, run_all
from sklearn_normkit.compose._hybrid_fitting import HybridFitting
from sklearn_normkit.compose._hybrid_params import PASSTHROUGH
from sklearn_normkit.compose._members import Subset, as_series, or_true
from sklearn_normkit.compose._selectors import Selection
from sklearn_normkit.compose._splitters import Splitter, split


class _Job(NamedTuple):
    """A group's member, and where in X its data lies this time."""

    group: Group
    where: Any
    subset: Subset | None = None


class MultiInputHybrid(HybridFitting):
    """Scale each group of columns, channels or inputs with its own transformer.

    Unlike :class:`~sklearn.compose.ColumnTransformer`, it returns its input's layout,
    inverts, streams, and takes N-D data, several inputs and masks.

    Parameters
    ----------
    transformers : list of (name, transformer or "passthrough", selector), default=()
        On a table, a selector is anything that ``ColumnTransformer`` takes. On an N-D
        array it picks channels. On a dict, tuple, :class:`MultiInput` or structured
        array it picks inputs by key or position, and each gets its own clone. Groups
        may not overlap, and a transformer must keep its input's shape.
    remainder : transformer or "passthrough", default="passthrough"
        The strategy for all that no group selects.
    channel_axis : int, default=1
        The axis that selectors split. With several inputs, each scaler's own applies,
        and this one only serves members from other libraries.
    n_jobs : int, default=None
        How many members work at once, in threads.

    Attributes
    ----------
    named_transformers_ : Bunch
        The fitted member of each group that selected something, "remainder" too.
        With several inputs, every group has a dict by input.
    input_transformers_ : dict
        With several inputs: each one's fitted member, or "passthrough".
    n_features_in_ : int
        The number of columns, channels or inputs.
    feature_names_in_ : ndarray of shape (`n_features_in_`,)
        The column names, if X had names that are all strings.

    Examples
    --------
    >>> from sklearn_normkit import MinMaxStrategy, StandardizeStrategy
    >>> from sklearn_normkit import MultiInputHybrid
    >>> hybrid = MultiInputHybrid(
    ...     [("id", "passthrough", [0]), ("price", MinMaxStrategy(), [2])],
    ...     remainder=StandardizeStrategy(),
    ... )
    >>> hybrid.fit_transform([[7, 1, 100], [8, 3, 300]])
    array([[ 7., -1.,  0.],
           [ 8.,  1.,  1.]])
    >>> hybrid.inverse_transform([0.25, 0.5], channels=2)
    array([150., 200.])
    """

    def __init__(
        self,
        transformers: Any = (),
        *,
        remainder: Any = PASSTHROUGH,
        channel_axis: int = 1,
        n_jobs: int | None = None,
    ) -> None:
        self.transformers = transformers
        self.remainder = remainder
        self.channel_axis = channel_axis
        self.n_jobs = n_jobs

    @classmethod
    def _of_fixed(cls, members: dict[int, Any], count: int | None) -> Self:
        """A hybrid over several inputs that needs no fit, since its members, given by
        position, are fixed. If ``count`` is None, it takes any number of inputs."""
        triples = [
            (f"input_{at}", member, at) for at, member in sorted(members.items())
        ]
        hybrid = cls(triples)
        hybrid._store(Group(name, at, member) for name, member, at in triples)
        hybrid._home, hybrid._keys, hybrid._framed = None, sorted(members), False
        if count is not None:
            hybrid.n_features_in_ = count
        return hybrid

    @property
    def named_transformers_(self) -> Bunch:
        self._check_fitted()
        if self._keys is None:
            return Bunch(**{group.name: group.transformer for group in self._groups})
        named: dict[str, Any] = {name: {} for name, _, _ in self._triples()}
        named["remainder"] = {}
        for group in self._groups:
            named.setdefault(group.name, {})[group.where] = group.transformer
        return Bunch(**named)

    @property
    def input_transformers_(self) -> dict[Any, Any]:
        self._check_fitted()
        if self._keys is None:
            raise AttributeError(
                "input_transformers_ exists after a fit on several inputs. For columns "
                "and channels, see named_transformers_."
            )
        keys = self._keys
        if not self._has_data and hasattr(self, "n_features_in_"):
            keys = list(range(self.n_features_in_))
        return {group.where: group.transformer for group in self._groups_of(keys)}

    def transform(self, X: Any, *, mask: Any = None) -> Any:
        """Transform each group, and put the results back in their places.

        Parameters
        ----------
        X : array-like, data frame, Dask collection or several inputs
            Laid out as in the fit.
        mask : array-like, container of them, or True, default=None
            With several inputs, the same kind of container; an input may have none.

        Returns
        -------
        X_new : X's kind of container
            Untouched columns and inputs are exactly as they were.
        """
        self._check_fitted()
        if devices.is_dask(X):
            return self._map_lazily("transform", X, mask)
        hybrid = self._laid_over(X)
        splitter = hybrid._resume(X, mask, "transform")
        jobs = [_Job(group, group.where) for group in hybrid._groups]
        return self._in_container(self._map("transform", splitter, jobs), X)

    @supports("inverse_transform")
    def inverse_transform(self, X: Any, mask: Any = None, channels: Any = None) -> Any:
        """Undo the transform, of everything or of some columns or inputs.

        Parameters
        ----------
        X : array-like, data frame, Dask collection or several inputs
        mask : array-like, container of them, or True, default=None
            As in :meth:`transform`.
        channels : name, position or list of them, default=None
            The columns or inputs that X holds, in order. One column may be 1-D, and
            one input may come without a container.

        Returns
        -------
        X_original : X's kind of container
        """
        self._check_fitted()
        if self._keys is not None:
            return self._invert_inputs(X, mask, channels)
        if devices.is_dask(X):
            return self._map_lazily("inverse_transform", X, mask, channels=channels)
        return self._invert_channels(X, mask, channels)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """The names of the output's columns or inputs, which are those of the input.

        Parameters
        ----------
        input_features : array-like of str, default=None

        Returns
        -------
        names : ndarray of str objects
        """
        found = super().get_feature_names_out(input_features)
        named = self._keys and all(isinstance(key, str) for key in self._keys)
        if input_features is None and named:
            return np.array(self._keys, dtype=object)
        return found

    def _learn_and_transform(self, X: Any, y: Any, weight: Any, mask: Any) -> Any:
        return self._in_container(self._learn(X, y, weight, mask, "fit_transform"), X)

    def _laid_over(self, X: Any) -> Self:
        """This hybrid; or, if it is fixed and has met no data, one planned for X."""
        if self._has_data:
            return self
        inputs = several.inputs_of(X)
        if inputs is None:
            raise ValueError(
                "X is a single array, but this hybrid scales several inputs. Pass them "
                "as a tuple; or one as (X,)."
            )
        count = getattr(self, "n_features_in_", len(inputs))
        if len(inputs) != count:
            raise ValueError(
                f"X has {len(inputs)} inputs, but this hybrid expects {count}."
            )
        twin = self._copy()
        twin._start(X, None)
        return twin

    def _groups_of(self, keys: list[Any]) -> list[Group]:
        """The group of each input. A fixed hybrid lists none for its remainder."""
        listed = {group.where: group for group in self._groups}
        return [listed.get(k) or Group("remainder", k, self.remainder) for k in keys]

    def _map(self, method: str, splitter: Splitter, jobs: list[_Job]) -> Any:
        def run(job: _Job) -> tuple[Any, Any]:
            part, mask = splitter.take(job.where)
            result = self._member(job.group).apply(method, part, mask, job.subset)
            return job.where, result

        active = [job for job in jobs if job.group.active]
        return splitter.join(run_all(run, active, self.n_jobs))

    def _map_lazily(self, method: str, X: Any, mask: Any, **options: Any) -> Any:
        self._refuse_foreign()
        call = getattr(self._copy().set_output(transform="default"), method)
        empty = dask.stand_in(X)
        # Any warning comes now, and the chunks then need not repeat it.
        meta = call(empty, mask=None if mask is None else True, **options)

        def run(chunk: Any, keep: Any, span: slice) -> Any:
            return call(chunk, mask=or_true(keep), **options)

        axis = resolve_axis(self.channel_axis, empty.shape) if empty.ndim > 1 else None
        return dask.map_chunks(run, X, mask, axis, meta, split_channels=False)

    def _invert_channels(self, X: Any, mask: Any, channels: Any) -> Any:
        fitted = self.__dict__.get("feature_names_in_")
        chosen = list(range(self.n_features_in_))
        if channels is not None:
            chosen = names.channel_indices(channels, self.n_features_in_, fitted)
            _refuse_repeats(chosen, channels)
        several.check_keys(several.inputs_of(X) or [None], [None])
        table = X if frames.is_frame(X) else as_array(X)
        flat = len(chosen) == 1 and len(table.shape) == 1
        added = abs(self.channel_axis) if flat else 0  # enough to reach that axis
        table = table[:, *[None] * added] if flat else table

        splitter = split(table, mask, self.channel_axis, self._framed)
        self._check_home(splitter.like, "inverse_transform")
        self._check_chosen_labels(splitter.labels, chosen)
        self._check_width(splitter.selection.count, len(chosen))
        check_placement(self._groups, splitter)
        jobs = _jobs_on(self._groups, chosen)
        result = self._map("inverse_transform", splitter, jobs)
        if flat:
            return as_series(result[:, *[0] * added], X)
        if splitter.labels is None:
            return result
        return self._in_container(result, X, self.get_feature_names_out()[chosen])

    def _check_chosen_labels(self, labels: list[Any] | None, chosen: list[int]) -> None:
        if (fitted := self.__dict__.get("feature_names_in_")) is not None:
            names.check_same(fitted[chosen], names.feature_names(labels))
        elif others := self.__dict__.get("_labels"):
            names.check_order([others[at] for at in chosen], labels)

    def _invert_inputs(self, X: Any, mask: Any, channels: Any) -> Any:
        hybrid = self._laid_over(X) if channels is None else self
        keys = hybrid._keys or [] if channels is None else self._chosen_keys(channels)
        bare = channels is not None and len(keys) == 1 and not several.kind_of(X)
        if bare:
            X, mask = (X,), (mask,)
        splitter = split(X, mask, self.channel_axis)
        self._check_home(splitter.like, "inverse_transform")

        # Inputs that have only a position stand for the chosen ones, in order.
        held = splitter.keys or [None]
        in_order = held == list(range(len(keys))) and several.kind_of(X) != "dict"
        if channels is None or not in_order:
            several.check_keys(held, keys)
            held = keys
        jobs = list(map(_Job, hybrid._groups_of(keys), held))
        result = self._map("inverse_transform", splitter, jobs)
        return result[0] if bare else result

    def _chosen_keys(self, channels: Any) -> list[Any]:
        if self._keys is not None and self._has_data:
            selection = Selection(len(self._keys), self._keys, "input", keyed=True)
            positions = selection.positions(channels, None, "channels")
            keys = [selection.label(at) for at in positions]
        else:
            count = getattr(self, "n_features_in_", None)
            keys = names.channel_indices(channels, count or sys.maxsize, None)
            if count is None and np.min(channels) < 0:
                raise ValueError(
                    f"channels={channels!r} counts from the end, but this hybrid does "
                    "not know the number of inputs. Count from 0."
                )
        _refuse_repeats(keys, channels)
        return keys

    def _in_container(self, result: Any, X: Any, columns: Any = None) -> Any:
        """Apply ``set_output``. A frame changes library without changing its values."""
        wanted = _sklearn.output_setting(self)
        if wanted == "default" or self._keys is not None or devices.is_dask(result):
            return result
        if not frames.is_frame(result):
            return self._as_requested(result, X, columns)
        _sklearn.container_adapter("transform", self)  # refuses an unknown setting
        return frames.converted(result, wanted)


def _refuse_repeats(chosen: list[Any], channels: Any) -> None:
    if len(set(chosen)) < len(chosen):
        raise ValueError(f"channels names the same one twice: {channels!r}.")


def _jobs_on(groups: list[Group], chosen: list[int]) -> list[_Job]:
    """The work on an array that holds the ``chosen`` channels, in that order."""
    place = {channel: at for at, channel in enumerate(chosen)}
    jobs = []
    for group in groups:
        held = [own for own, channel in enumerate(group.where) if channel in place]
        width = len(group.where)
        if held:
            where = [place[group.where[own]] for own in held]
            subset = Subset(held, width) if len(held) < width else None
            jobs.append(_Job(group, where, subset))
    return jobs
