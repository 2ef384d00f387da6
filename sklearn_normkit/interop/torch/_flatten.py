"""A fitted ``Flatten`` as a module."""

import math

import torch
from torch import Tensor

from sklearn_normkit._base.schema import check_width
from sklearn_normkit.interop.torch._step import Inputs, Step, checked_inputs
from sklearn_normkit.interop.torch._tensors import Mask, shape_of
from sklearn_normkit.sequences import Flatten


class Flattener(Step):
    """Lays each sample out as one row; several inputs go side by side."""

    takes_mask = False

    def __init__(self, flatten: Flatten) -> None:
        super().__init__(flatten)
        layout = flatten._fitted()
        self.keys, self.shapes = list(layout.shapes), list(layout.shapes.values())
        self._several = layout.container is not None
        numbered = self.keys == list(range(len(self.keys)))
        self._as_tuple = numbered and layout.container != "dict"

    def forward(self, x: Inputs, mask: Mask = None) -> Tensor:
        """As ``transform``."""
        self._refuse(mask)
        inputs = checked_inputs(x, self.keys, []) if self._several else {None: x}
        tables = []
        for at, key in enumerate(self.keys):
            part, shape = inputs[key], self.shapes[at]
            if (found := shape_of(part)[1:]) != shape:
                what = f"Input {key!r}" if self._several else "x"
                raise ValueError(
                    f"{what} has samples of shape {found}, but those that {self.owner} "
                    f"was fitted on had shape {shape}."
                )
            tables.append(part.flatten(1) if shape else part[:, None])
        return torch.cat(tables, 1) if self._several else tables[0]

    def inverse(self, x: Tensor, mask: Mask = None) -> Inputs:
        """As ``inverse_transform``. Several inputs come as a tuple or a dict."""
        self._refuse(mask)
        found, sizes = shape_of(x), [math.prod(shape) for shape in self.shapes]
        if len(found) != 2:
            raise ValueError(f"x must be 2-D, but has shape {found}.")
        check_width(found[1], sum(sizes), self.owner)
        parts = [
            part.unflatten(1, self.shapes[at]) if self.shapes[at] else part[:, 0]
            for at, part in enumerate(x.split(sizes, 1))
        ]
        if not self._several:
            return parts[0]
        if self._as_tuple:
            return tuple(parts)
        return {key: parts[at] for at, key in enumerate(self.keys)}
