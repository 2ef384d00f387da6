"""A fitted hybrid as a module: over the channels of one tensor, or several inputs."""

from collections.abc import Hashable, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from sklearn_normkit._base.schema import check_width
from sklearn_normkit._inputs.axes import Axes
from sklearn_normkit._plain_form import steps
from sklearn_normkit.interop.torch._buffers import KeepsDtypes
from sklearn_normkit.interop.torch._module import (
    Inputs,
    StepModule,
    as_dict,
    is_positional,
    pack_like,
    read_inputs,
    read_masks,
    run_in_direction,
)
from sklearn_normkit.interop.torch._tensors import (
    Mask,
    as_one_sample,
    broadcast_mask,
    concatenate,
    shape_of,
)


class ChannelGroups(KeepsDtypes):
    """Splits a tensor into groups of channels, and joins such groups again."""

    positions: Tensor
    """Where the channels stand in the tensor, group after group."""
    order: Tensor
    """The order that takes channels from group after group back to their places."""

    def __init__(self, groups: Sequence[Sequence[int]], is_saved: bool = True) -> None:
        super().__init__()
        self.sizes = [len(group) for group in groups]
        positions = np.array([index for group in groups for index in group], np.int64)
        self.register_buffer("positions", torch.tensor(positions), is_saved)
        self.register_buffer("order", torch.tensor(np.argsort(positions)), is_saved)

    def split(self, x: Tensor, axis: int, is_whole: bool) -> Sequence[Tensor]:
        """Return each group's channels. Unless x is whole, it lacks the channels that
        are in no group."""
        positions = self.positions if is_whole else self.order.argsort()
        parts: Sequence[Tensor] = x.index_select(axis, positions).split(
            self.sizes, axis
        )
        return parts

    def join(self, parts: Sequence[Tensor], axis: int) -> Tensor:
        return concatenate(parts, axis).index_select(axis, self.order)


class ChannelHybrid(StepModule):
    """Hands each group of columns or channels to its own member."""

    def __init__(self, step: steps.SplitChannels, members: Sequence[StepModule]):
        super().__init__(step)
        self.members = nn.ModuleList(members)
        self.inputs = ChannelGroups([branch.channels for branch in step.branches])
        self.outputs = ChannelGroups([branch.places for branch in step.branches])
        # A hybrid inside may drop channels, which the inverse then cannot give back.
        self.restored = None
        if any(branch.restored != branch.channels for branch in step.branches):
            restored = [branch.restored for branch in step.branches]
            self.restored = ChannelGroups(restored, is_saved=False)
        self.channel_axis = step.channel_axis
        self._width = len(step.column_names)
        # The dropped columns of a frame are optional, and a tensor can hold no text.
        self._width_without_dropped = None
        if step.is_for_frames and sum(self.inputs.sizes) < self._width:
            self._width_without_dropped = sum(self.inputs.sizes)
        self._member_axes = step.member_axes

    def forward(self, x: Tensor, mask: Mask = None) -> Tensor:
        """As ``transform``."""
        return self._run_on_any_shape(x, mask, is_inverse=False)

    def inverse(self, x: Tensor, mask: Mask = None) -> Tensor:
        """As ``inverse_transform``."""
        return self._run_on_any_shape(x, mask, is_inverse=True)

    def _run_on_any_shape(self, x: Tensor, mask: Mask, is_inverse: bool) -> Tensor:
        """Run on a batch; or on a 1-D x, which is a table's only column or one row."""
        width = sum(self.outputs.sizes) if is_inverse else self._width
        if len(shape_of(x)) != 1:
            return self._run_members(x, mask, width, is_inverse)
        if width == 1:
            return self._run_members(x[:, None], mask, width, is_inverse).squeeze(1)
        return self._run_members(x[None], as_one_sample(mask), width, is_inverse)[0]

    def _run_members(
        self, x: Tensor, mask: Mask, width: int, is_inverse: bool
    ) -> Tensor:
        """Split a batch that should have ``width`` channels, run each member, and join
        the results."""
        shape = shape_of(x)
        axis = Axes.from_shape(shape, self.channel_axis).column_axis
        is_whole = is_inverse or shape[axis] != self._width_without_dropped
        if is_whole:
            check_width(shape[axis], width, self.owner)
        if any(member_axis % x.ndim != axis for member_axis in self._member_axes):
            raise ValueError(
                f"{self.owner} splits axis {axis} of x, whose shape is {shape}, but a "
                "member scales another. Give both the same channel_axis."
            )
        if is_inverse:
            source = self.outputs
            target = self.inputs if self.restored is None else self.restored
        else:
            source = self.inputs
            target = self.outputs

        parts = source.split(x, axis, is_whole)
        masks = [mask] * len(self.members)
        keep = broadcast_mask(mask, x, (axis,))
        if keep is not None:
            masks = list(source.split(keep.expand_as(x), axis, is_whole))
        results = [
            run_in_direction(member, parts[index], masks[index], is_inverse)
            for index, member in enumerate(self.members)
        ]
        return target.join(results, axis)


class InputHybrid(StepModule):
    """Hands each of several inputs to its own member."""

    def __init__(self, step: steps.SplitInputs, members: Sequence[StepModule]) -> None:
        super().__init__(step)
        self.members = nn.ModuleList(members)
        self.keys = list(step.steps)
        self._all_names = step.inputs
        self._dropped = [name for name in step.inputs if name not in step.steps]
        self._passes_unknown_inputs = step.n_inputs is None

    def forward(self, x: Inputs, mask: Inputs = None) -> Inputs:
        """As ``transform``, to a tuple if x is positional, or else to a dict."""
        optional: list[Hashable] = [n for n in self._dropped if isinstance(n, str)]
        inputs = read_inputs(x, self._allowed_names(x, self._all_names), optional)
        results = self._run_members(inputs, mask, self.keys, is_inverse=False)
        return pack_like(x, results)

    def inverse(self, x: Inputs, mask: Inputs = None) -> Inputs:
        """As ``inverse_transform``."""
        names = self.keys
        if self._dropped and is_positional(x):  # The inputs have closed the gaps.
            names = list(range(len(names)))
        inputs = read_inputs(x, self._allowed_names(x, names), optional=[])
        results = self._run_members(inputs, mask, names, is_inverse=True)
        return pack_like(x, results)

    def _allowed_names(self, x: Inputs, fitted: list[Hashable]) -> list[Hashable]:
        """Return the fitted names, and the others of x if those pass unchanged."""
        if not self._passes_unknown_inputs:
            return fitted
        return fitted + [name for name in as_dict(x) or () if name not in fitted]

    def _run_members(
        self,
        inputs: dict[Hashable, Tensor],
        mask: Inputs,
        names: list[Hashable],
        is_inverse: bool,
    ) -> dict[Hashable, Tensor]:
        """Return the results in the order of the inputs. ``names`` says which input
        each member gets."""
        masks = read_masks(mask, list(inputs))
        results = {
            name: value
            for name, value in inputs.items()
            if name in names or self._passes_unknown_inputs
        }
        for index, member in enumerate(self.members):
            name = names[index]
            results[name] = run_in_direction(
                member, inputs[name], masks[name], is_inverse
            )
        return results
