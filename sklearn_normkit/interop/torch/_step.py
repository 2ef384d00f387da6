"""What every converted estimator has in common."""

from collections.abc import Hashable, Mapping
from typing import Any

from torch import Tensor, nn

from sklearn_normkit._inputs.several import MultiInput
from sklearn_normkit.interop.torch._tensors import Mask, is_given

Inputs = Any
"""A tensor; or several, as a dict, a tuple or a MultiInput."""


class Step(nn.Module):
    takes_mask = True
    """Whether the module that holds it hands it the mask."""

    def __init__(self, estimator: object) -> None:
        super().__init__()
        self.owner = type(estimator).__name__

    def inverse(self, x: Inputs, mask: Inputs = None) -> Inputs:
        raise TypeError(f"{self.owner} has no inverse.")

    def extra_repr(self) -> str:
        return f"from {self.owner}"

    def _refuse(self, mask: Mask) -> None:
        if is_given(mask):
            raise ValueError(f"mask was given, but nothing in {self.owner} takes one.")


def mask_for(step: Step, mask: Inputs) -> Inputs:
    return mask if step.takes_mask else None


def inputs_of(x: Inputs) -> dict[Hashable, Tensor] | None:
    """Several inputs by their keys; None for anything else."""
    if isinstance(x, MultiInput):
        return x.inputs
    if isinstance(x, tuple):
        return dict(enumerate(x))
    return dict(x) if isinstance(x, Mapping) else None


def checked_inputs(x: Inputs, keys: list[Hashable], optional: list[Hashable]) -> Inputs:
    """The inputs by key, which must be those of the fit, but for ``optional`` ones."""
    inputs = inputs_of(x)
    if (
        inputs is None
        or any(key not in keys for key in inputs)
        or any(key not in inputs and key not in optional for key in keys)
    ):
        found = "a single array" if inputs is None else f"the inputs {list(inputs)}"
        raise ValueError(
            f"x is {found}, but the fit was on the inputs {keys}. Pass them as a dict "
            "or a tuple."
        )
    return inputs
