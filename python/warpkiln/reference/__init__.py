"""The ops in plain torch. They serve CPU tensors, and the tests hold the kernels to them.

They run on any device and check no argument. Each also takes float64 as its output dtype, which
gives the result before its last rounding.
"""

from warpkiln.reference._causal_conv1d import causal_conv1d_update
from warpkiln.reference._decode_attention import decode_attention
from warpkiln.reference._fp8 import dequantize_fp8, fp8_gemm, fp8_grouped_gemm, quantize_fp8
from warpkiln.reference._gemm import gemm
from warpkiln.reference._moe import moe
from warpkiln.reference._mx import dequantize_mx, mx_gemm, quantize_mx
from warpkiln.reference._nvfp4 import dequantize_nvfp4, quantize_nvfp4
from warpkiln.reference._rms_norm import rms_norm, rms_norm_fp8
from warpkiln.reference._route import route
from warpkiln.reference._selective_scan import selective_scan
from warpkiln.reference._ssu import selective_state_update
from warpkiln.reference._state_replay import selective_state_replay

__all__ = [
    "causal_conv1d_update",
    "decode_attention",
    "dequantize_fp8",
    "dequantize_mx",
    "dequantize_nvfp4",
    "fp8_gemm",
    "fp8_grouped_gemm",
    "gemm",
    "moe",
    "mx_gemm",
    "quantize_fp8",
    "quantize_mx",
    "quantize_nvfp4",
    "rms_norm",
    "rms_norm_fp8",
    "route",
    "selective_scan",
    "selective_state_replay",
    "selective_state_update",
]
