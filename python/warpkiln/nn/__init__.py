"""Layers for inference on our kernels."""

from warpkiln.nn._fp8_linear import FP8Linear

__all__ = ["FP8Linear"]
