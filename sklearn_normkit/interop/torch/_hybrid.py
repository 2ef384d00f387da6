"""A fitted hybrid as a module: over the channels of one tensor, or several inputs."""

from collections.abc import Hashable, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from sklearn_normkit._base.schema import check_width
from sklearn_normkit._inputs.axes import Axes
from sklearn_normkit.compose import MultiInputHybrid
from sklearn_normkit.compose._steps import channel_axis_of, steps_of
from sklearn_normkit.interop.torch._map import KeepsDtypes
from sklearn_normkit.interop.torch._step import (
    Inputs,
    Step,
    checked_inputs,
    inputs_of,
    mask_for,
)
from sklearn_normkit.interop.torch._tensors import Mask, is_given, keep_of, shape_of


class Columns(KeepsDtypes):
    """Where each group's channels stand in a tensor, and the order that puts them
    there when they lie group after group."""

    positions: Tensor
    order: Tensor

    def __init__(self, groups: Sequence[Sequence[int]]) -> None:
        super().__init__()
        self.sizes = [len(group) for group in groups]
        positions = np.array([at for group in groups for at in group], np.int64)
        self.register_buffer("positions", torch.tensor(positions))
        self.register_buffer("order", torch.tensor(np.argsort(positions)))

    def split(self, x: Tensor, axis: int, whole: bool = True) -> Sequence[Tensor]:
        """Unless x is ``whole``, it lacks the channels that are in no group."""
        positions = self.positions if whole else self.order.argsort()
        parts: Sequence[Tensor] = x.index_select(axis, positions).split(
            self.sizes, axis
        )
        return parts

    def join(self, parts: Sequence[Tensor], axis: int) -> Tensor:
        return torch.cat(list(parts), axis).index_select(axis, self.order)


class ChannelHybrid(Step):
    """Hands each group of columns or channels to its own member."""

    def __init__(self, hybrid: MultiInputHybrid, members: Sequence[Step]) -> None:
        """There is a member for each group that is not dropped."""
        super().__init__(hybrid)
        plan = hybrid._fitted()
        pairs = zip(plan.groups, plan.places, strict=True)
        groups = [(group, places) for group, places in pairs if not group.dropped]
        self.members = nn.ModuleList(members)
        self.inputs = Columns([group.where for group, _ in groups])
        self.outputs = Columns([places for _, places in groups])
        self.channel_axis = int(hybrid.channel_axis)
        # The dropped columns of a frame are optional, and a tensor can hold no text.
        self._width = plan.schema.width
        self._least = sum(self.inputs.sizes) if plan.framed else self._width
        steps = (step for group, _ in groups for step in steps_of(group.transformer))
        axes = {channel_axis_of(step) for step in steps}
        self._member_axes = [int(a) for a in axes if isinstance(a, int | np.integer)]

    def forward(self, x: Tensor, mask: Mask = None) -> Tensor:
        """As ``transform``."""
        return self._by_group(x, mask, back=False)

    def inverse(self, x: Tensor, mask: Mask = None) -> Tensor:
        """As ``inverse_transform``."""
        return self._by_group(x, mask, back=True)

    def _by_group(self, x: Tensor, mask: Mask, back: bool) -> Tensor:
        shape = shape_of(x)
        source, target = self.inputs, self.outputs
        if back:
            source, target = target, source
        width = sum(source.sizes) if back else self._width
        if x.ndim == 1 and width == 1:
            return self._by_group(x[:, None], mask, back).squeeze(1)
        if x.ndim == 1:
            mask = mask[None] if isinstance(mask, Tensor) else mask
            return self._by_group(x[None], mask, back)[0]
        axis = Axes.of(shape, self.channel_axis).columns
        whole = back or shape[axis] == width or shape[axis] != self._least
        check_width(shape[axis], width if whole else None, self.owner)
        if any(own % x.ndim != axis for own in self._member_axes):
            raise ValueError(
                f"{self.owner} splits axis {axis} of x, whose shape is {shape}, but a "
                "member scales another. Give both the same channel_axis."
            )
        keep, masks = keep_of(mask, x, (axis,)), [mask] * len(self.members)
        if keep is not None:
            masks = list(source.split(keep.expand_as(x), axis, whole))
        parts = source.split(x, axis, whole)
        results = [
            _applied(member, parts[at], masks[at], back)
            for at, member in enumerate(self.members)
        ]
        return target.join(results, axis)


class InputHybrid(Step):
    """Hands each of several inputs to its own member."""

    def __init__(
        self, hybrid: MultiInputHybrid, members: Mapping[Hashable, Step]
    ) -> None:
        """There is a member for each input that is not dropped."""
        super().__init__(hybrid)
        plan = hybrid._fitted()
        self.members = nn.ModuleList(members.values())
        self.keys = list(members)
        self._dropped = [key for key in plan.keys or () if key not in members]
        self._all = list(plan.keys or ()) if self._dropped else self.keys
        # One that was loaded from a file may not know how many inputs there are.
        self._open = plan.fixed and plan.schema.width is None

    def forward(self, x: Inputs, mask: Inputs = None) -> Inputs:
        """As ``transform``, from a tuple to a tuple, or else to a dict."""
        named: list[Hashable] = [key for key in self._dropped if isinstance(key, str)]
        inputs = checked_inputs(x, self._expected(x, self._all), named)
        return self._by_input(x, inputs, mask, self.keys, back=False)

    def inverse(self, x: Inputs, mask: Inputs = None) -> Inputs:
        """As ``inverse_transform``."""
        keys = self.keys
        if self._dropped and isinstance(x, tuple):  # which has closed their gaps
            keys = list(range(len(keys)))
        inputs = checked_inputs(x, self._expected(x, keys), [])
        return self._by_input(x, inputs, mask, keys, back=True)

    def _expected(self, x: Inputs, keys: list[Hashable]) -> list[Hashable]:
        found = inputs_of(x) if self._open else None
        return keys + [key for key in found or () if key not in keys]

    def _by_input(
        self,
        x: Inputs,
        inputs: dict[Hashable, Tensor],
        mask: Inputs,
        keys: list[Hashable],
        back: bool,
    ) -> Inputs:
        masks = inputs_of(mask)
        if masks is None and is_given(mask) and len(shape_of(mask)) != 1:
            raise ValueError(
                "There are several inputs, so mask must be the same kind of "
                "container, or have shape (n_samples,)."
            )
        if unknown := [key for key in masks or () if key not in inputs]:
            raise ValueError(f"mask has the entries {unknown}, which are not inputs.")
        results = {
            key: value for key, value in inputs.items() if key in keys or self._open
        }
        for at, member in enumerate(self.members):
            key = keys[at]
            own = mask if masks is None else masks.get(key)
            results[key] = _applied(member, inputs[key], own, back)
        return tuple(results.values()) if isinstance(x, tuple) else results


def _applied(member: Step, x: Tensor, mask: Mask, back: bool) -> Tensor:
    mask = mask_for(member, mask)
    return member.inverse(x, mask) if back else member(x, mask)
