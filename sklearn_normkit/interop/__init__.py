"""Fitted models, to and from other systems."""

from sklearn_normkit.interop.nd4j._load import load_nd4j
from sklearn_normkit.interop.nd4j._save import save_nd4j
from sklearn_normkit.interop.onnx._export import to_onnx
from sklearn_normkit.interop.torch._export import to_torch

__all__ = ["load_nd4j", "save_nd4j", "to_onnx", "to_torch"]
