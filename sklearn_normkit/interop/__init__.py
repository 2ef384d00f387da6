"""Fitted models, to and from other systems."""

from sklearn_normkit.interop._nd4j_load import load_nd4j
from sklearn_normkit.interop._nd4j_save import save_nd4j
from sklearn_normkit.interop._onnx import to_onnx

__all__ = ["load_nd4j", "save_nd4j", "to_onnx"]
