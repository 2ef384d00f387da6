"""A fitted strategy as a module."""

from dataclasses import replace

from torch import Tensor

from sklearn_normkit._base.schema import Schema
from sklearn_normkit._inputs import lost_mask
from sklearn_normkit._inputs.axes import Axes, axes_to_add, is_one_sample
from sklearn_normkit._inputs.reading import check_padding
from sklearn_normkit._math import Affine, Frame
from sklearn_normkit.interop.torch._map import Map
from sklearn_normkit.interop.torch._rules import Rules
from sklearn_normkit.interop.torch._step import Step
from sklearn_normkit.interop.torch._tensors import Mask, keep_of, shape_of
from sklearn_normkit.scalers import Strategy
from sklearn_normkit.scalers._scaling import Scaling

# A center and a divisor that float32 cannot hold, as those of most fits.
_USUAL = Affine.of(Frame(1.0, 0.1, 0.3), Frame(), 1)


class Scaler(Step):
    """Scales each channel of a tensor by fixed statistics."""

    def __init__(self, strategy: Strategy, scaling: Scaling, schema: Schema) -> None:
        super().__init__(strategy)
        axis = self.channel_axis = scaling.channel_axis
        shape = schema.channel_shape or scaling.affine.table.shape[1:]
        shape, back = () if axis is None else shape, scaling.inverse()
        self.scale = Map(scaling.affine, shape, _USUAL)
        self.unscale = Map(back.affine, shape, _USUAL.inverse())
        self._schema = Schema(schema.width, channel_shape=schema.channel_shape)
        self._masked = strategy._needs_mask(schema)
        self._mask_value = scaling.mask_value
        self._rules, self._rules_back = Rules.of(scaling), Rules.of(back)
        self._added = axes_to_add(axis)

    def forward(self, x: Tensor, mask: Mask = None) -> Tensor:
        """As ``transform``. A 1-D x is one row of a table, or else its only column."""
        lost_mask.check_mask(mask, self._masked, self.owner)
        return self._mapped(self.scale, self._rules, x, mask)

    def inverse(self, x: Tensor, mask: Mask = None) -> Tensor:
        """As ``inverse_transform``."""
        return self._mapped(self.unscale, self._rules_back, x, mask)

    def hide_no_nan(self) -> None:
        """For predictions: let NaN through the inverse, whatever ``fill_value``."""
        self._rules_back = replace(self._rules_back, hidden_fill=0.0, nan_fill=None)

    def _mapped(self, map: Map, rules: Rules, x: Tensor, mask: Mask) -> Tensor:
        shape = shape_of(x)
        if x.ndim == 1 and self._schema.width in (1, None):
            column = x[(slice(None),) + (None,) * self._added]
            return self._mapped(map, rules, column, mask).flatten()
        if x.ndim == 1 or is_one_sample(x.ndim, self.channel_axis):
            if isinstance(mask, Tensor) and mask.ndim != x.ndim:
                raise ValueError(
                    f"x is one sample of shape {shape}, so mask must have as many "
                    f"axes, but has shape {shape_of(mask)}."
                )
            mask = mask[None] if isinstance(mask, Tensor) else mask
            return self._mapped(map, rules, x[None], mask)[0]
        axes = Axes.of(shape, self.channel_axis)
        self._schema.check_axes(axes, self.owner, "")
        if rules.padding is not None and self._mask_value is not None:
            check_padding(self._mask_value, axes, self.channel_axis)
        kept = axes.all_kept
        keep = rules.without_padding(x, keep_of(mask, x, kept), kept)
        return rules.finished(map(rules.shown(x, keep), kept), x, keep)
