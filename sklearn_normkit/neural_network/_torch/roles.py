"""What the tensors of torch's layers are for."""

import re
from typing import Literal, NamedTuple

from torch import nn

CONVOLUTIONS = (
    *(nn.Conv1d, nn.Conv2d, nn.Conv3d),
    *(nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d),
)
AFFINE = (nn.Linear, nn.Bilinear, *CONVOLUTIONS)
RECURRENT = (nn.RNNBase, nn.RNNCellBase)
EMBEDDINGS = (nn.Embedding, nn.EmbeddingBag)

_GATES = {nn.LSTM: 4, nn.LSTMCell: 4, nn.GRU: 3, nn.GRUCell: 3}
_RECURRENT_NAME = re.compile(r"(weight|bias)_(ih|hh|hr)(_l\d+(_reverse)?)?")


class Role(NamedTuple):
    """The argument of ``initialize_module`` that rules a tensor, and its structure."""

    kind: Literal["weight", "bias", "recurrent", "embedding"] | None = None
    stacked: int = 1  # as in Request
    transposed: bool = False
    padding_row: int | None = None
    forget_share: float | None = None  # an LSTM adds two biases: how much is in this


def role_of(layer: nn.Module, attribute: str) -> Role:
    """The role of ``layer.attribute``. That of an unknown tensor has no kind."""
    if isinstance(layer, AFFINE) and attribute == "bias":
        return Role("bias")
    if isinstance(layer, CONVOLUTIONS) and attribute == "weight":
        return Role("weight", layer.groups, layer.transposed)
    if isinstance(layer, AFFINE) and attribute == "weight":
        return Role("weight")
    if isinstance(layer, EMBEDDINGS) and attribute == "weight":
        return Role("embedding", padding_row=layer.padding_idx)
    if isinstance(layer, nn.MultiheadAttention):
        if attribute == "in_proj_weight":
            return Role("weight", stacked=3)
        if attribute in ("q_proj_weight", "k_proj_weight", "v_proj_weight"):
            return Role("weight")
        if attribute in ("in_proj_bias", "bias_k", "bias_v"):
            return Role("bias")
    if isinstance(layer, RECURRENT) and (name := _RECURRENT_NAME.fullmatch(attribute)):
        gates = next((n for kind, n in _GATES.items() if isinstance(layer, kind)), 1)
        if name[1] == "bias":
            share = float(name[2] == "ih") if gates == 4 else None
            return Role("bias", forget_share=share)
        if name[2] == "hr":  # an LSTM's projection
            return Role("weight")
        return Role("recurrent" if name[2] == "hh" else "weight", gates)
    return Role()
