"""GPU kernels for low-precision LLM inference, compiled ahead of time."""

from warpkiln import nn, reference
from warpkiln._C import UnsupportedError
from warpkiln.integrations.transformers._patching import from_pretrained, patch
from warpkiln.ops._causal_conv1d import causal_conv1d_update
from warpkiln.ops._decode_attention import decode_attention
from warpkiln.ops._fp8_gemm import fp8_gemm, fp8_grouped_gemm
from warpkiln.ops._gemm import gemm
from warpkiln.ops._kernels import kernels
from warpkiln.ops._moe import moe
from warpkiln.ops._mx_gemm import mx_gemm, pack_mx
from warpkiln.ops._quantize_fp8 import dequantize_fp8, quantize_fp8
from warpkiln.ops._quantize_mx import dequantize_mx, quantize_mx
from warpkiln.ops._quantize_nvfp4 import dequantize_nvfp4, quantize_nvfp4
from warpkiln.ops._rms_norm import rms_norm, rms_norm_fp8
from warpkiln.ops._route import route
from warpkiln.ops._selective_scan import selective_scan
from warpkiln.ops._ssu import selective_state_update
from warpkiln.ops._state_replay import flush_state_replay, selective_state_replay

__all__ = [
    "UnsupportedError",
    "causal_conv1d_update",
    "decode_attention",
    "dequantize_fp8",
    "dequantize_mx",
    "dequantize_nvfp4",
    "flush_state_replay",
    "fp8_gemm",
    "fp8_grouped_gemm",
    "from_pretrained",
    "gemm",
    "kernels",
    "moe",
    "mx_gemm",
    "nn",
    "pack_mx",
    "patch",
    "quantize_fp8",
    "quantize_mx",
    "quantize_nvfp4",
    "reference",
    "rms_norm",
    "rms_norm_fp8",
    "route",
    "selective_scan",
    "selective_state_replay",
    "selective_state_update",
]
