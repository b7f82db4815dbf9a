"""SGLang's plug-in: linear layers with FP8 weights in blocks of 128 x 128 run `fp8_gemm`."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from warpkiln.integrations._servers import serves, should_register
from warpkiln.ops._fp8_gemm import fp8_gemm
from warpkiln.ops._quantize_fp8 import BLOCK, quantize_fp8

__all__ = ["register"]

_CHOOSER = "sglang.srt.layers.quantization.fp8_utils.dispatch_w8a8_block_fp8_linear"


def register() -> None:
    """The `sglang.srt.plugins` entry point. It touches no GPU, since SGLang may still fork."""
    if should_register("sglang"):
        from sglang.srt.plugins.hook_registry import HookRegistry, HookType

        HookRegistry.register(_CHOOSER, _choose, HookType.AROUND)


def _choose(
    original: Callable[..., Any],
    weight_block_size: Sequence[int] | None = None,
    act_scale_ue8m0: bool = False,
) -> Any:
    """SGLang calls this for each layer that it builds. `--fp8-gemm-backend` has the last word."""
    from sglang.srt.layers.quantization.fp8_utils import get_fp8_gemm_runner_backend
    from sglang.srt.layers.quantization.mxfp8_input import batch_invariant_or_deterministic

    theirs = original(weight_block_size, act_scale_ue8m0)
    if not (serves(_compute_capability()) and get_fp8_gemm_runner_backend().is_auto()):
        return theirs
    # compressed-tensors' layers ask before they know their blocks, so each call checks again.
    if weight_block_size is not None and list(weight_block_size) != [BLOCK, BLOCK]:
        return theirs
    return partial(_linear, theirs, act_scale_ue8m0, batch_invariant_or_deterministic)


def _compute_capability() -> int | None:
    if not torch.cuda.is_available() or torch.version.hip:
        return None
    major, minor = torch.cuda.get_device_capability()
    return major * 10 + minor


def _linear(
    theirs: Callable[..., Tensor],
    pow2_scales: bool,
    batch_invariant: Callable[[], bool],
    input: Tensor,
    weight: Tensor,
    block_size: Sequence[int],
    weight_scale: Tensor,
    input_scale: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    if list(block_size) != [BLOCK, BLOCK]:
        return theirs(input, weight, block_size, weight_scale, input_scale, bias)
    out_dtype = input.dtype if input_scale is None else torch.bfloat16
    rows = input.reshape(-1, input.shape[-1])
    if input_scale is not None:
        input_scale = input_scale.reshape(len(rows), input_scale.shape[-1])
    elif pow2_scales or rows.dtype == torch.float32:
        rows, input_scale = quantize_fp8(rows, pow2_scales=pow2_scales)
    y = fp8_gemm(
        rows,
        weight,
        input_scale,
        weight_scale,
        bias=bias,
        out_dtype=out_dtype,
        batch_invariant=batch_invariant(),
    )
    return y.view(*input.shape[:-1], len(weight))
