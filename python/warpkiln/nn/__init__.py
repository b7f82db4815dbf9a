"""Layers for inference on our kernels."""

from warpkiln.nn._fp8_linear import FP8Linear
from warpkiln.nn._mx_linear import MXLinear

__all__ = ["FP8Linear", "MXLinear"]
