"""Recognizing what each tensor of torch's built-in layers is for."""

import re
from typing import Literal, NamedTuple

from torch import nn

CONVOLUTION_LAYERS = (
    nn.Conv1d,
    nn.Conv2d,
    nn.Conv3d,
    nn.ConvTranspose1d,
    nn.ConvTranspose2d,
    nn.ConvTranspose3d,
)
LINEAR_LAYERS = (nn.Linear, nn.Bilinear, *CONVOLUTION_LAYERS)
"""The layers whose output is linear in one ``weight``, plus one ``bias``."""
RECURRENT_LAYERS = (nn.RNNBase, nn.RNNCellBase)
EMBEDDING_LAYERS = (nn.Embedding, nn.EmbeddingBag)

N_LSTM_GATES = 4
_N_GRU_GATES = 3

# torch's names are like "weight_ih_l0_reverse". The connection is "ih" from the input,
# "hh" from the hidden state, or "hr" for an LSTM's projection.
_RECURRENT_TENSOR_NAME = re.compile(
    r"(?P<kind>weight|bias)_(?P<connection>ih|hh|hr)(_l\d+(_reverse)?)?"
)


class Role(NamedTuple):
    """What a tensor is for in its layer, and how it is laid out."""

    kind: Literal["weight", "bias", "recurrent", "embedding"] | None = None
    """The argument of ``initialize_module`` that applies to it. None means none."""
    n_sublayers: int = 1
    """How many separate layers, such as gates or groups, are stacked along axis 0."""
    transposed: bool = False
    """Whether each sublayer is ``(in, out, *kernel)``, as in ``ConvTranspose2d``."""
    padding_row: int | None = None
    """The row of an embedding that must be 0, if it has one."""
    forget_share: float | None = None
    """For either of the two biases that an LSTM adds, its share of ``forget_bias``."""


def find_role(layer: nn.Module, attribute: str) -> Role:
    """Return what the tensor ``attribute`` of a layer is for, and how it is laid out.

    The first field of a ``Role`` is its kind, which selects the initializer. Its
    ``n_sublayers`` counts the separate matrices that are stacked along the tensor's
    axis 0. An unrecognized tensor gets ``Role()``, whose kind is None.
    """
    # LINEAR_LAYERS includes the convolutions.
    if isinstance(layer, LINEAR_LAYERS) and attribute == "bias":
        return Role("bias")
    if isinstance(layer, CONVOLUTION_LAYERS) and attribute == "weight":
        return Role("weight", n_sublayers=layer.groups, transposed=layer.transposed)
    if isinstance(layer, LINEAR_LAYERS) and attribute == "weight":
        return Role("weight")
    if isinstance(layer, EMBEDDING_LAYERS) and attribute == "weight":
        return Role("embedding", padding_row=layer.padding_idx)
    if isinstance(layer, nn.MultiheadAttention):
        if attribute == "in_proj_weight":
            # It stacks the projections of the query, the key and the value.
            return Role("weight", n_sublayers=3)
        if attribute in ("q_proj_weight", "k_proj_weight", "v_proj_weight"):
            return Role("weight")
        if attribute in ("in_proj_bias", "bias_k", "bias_v"):
            return Role("bias")
    if isinstance(layer, RECURRENT_LAYERS):
        return _find_recurrent_role(layer, attribute)
    return Role()


def _find_recurrent_role(layer: nn.Module, attribute: str) -> Role:
    """Return what a recurrent layer's tensor is for, from a name like "weight_ih_l0".

    The connection is "ih" from the input, "hh" from the hidden state, or "hr" for an
    LSTM's projection. ``n_sublayers`` counts the gates that are stacked along axis 0.
    An unknown name gets the empty ``Role()``.
    """
    match = _RECURRENT_TENSOR_NAME.fullmatch(attribute)
    if match is None:
        return Role()
    connection = match["connection"]
    is_lstm = isinstance(layer, (nn.LSTM, nn.LSTMCell))

    if match["kind"] == "bias":
        if not is_lstm:
            return Role("bias")
        # An LSTM adds its two biases. forget_share is the fraction of the user's
        # forget_bias that goes into this one: all into "ih", and none into "hh".
        if connection == "ih":
            return Role("bias", forget_share=1.0)
        return Role("bias", forget_share=0.0)

    if connection == "hr":
        # An LSTM's projection is a single matrix, without gates.
        return Role("weight")
    n_gates = 1
    if is_lstm:
        n_gates = N_LSTM_GATES
    elif isinstance(layer, (nn.GRU, nn.GRUCell)):
        n_gates = _N_GRU_GATES
    if connection == "hh":
        return Role("recurrent", n_sublayers=n_gates)
    return Role("weight", n_sublayers=n_gates)
