"""`fp8_gemm` for linear layers with FP8 weights in blocks of 128 x 128.

SGLang turns on its fused quantisers only for layers whose linear function is its DeepGEMM one, and
compares by identity. So a layer keeps that function, and a hook inside it calls ours.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from warpkiln.integrations import _servers
from warpkiln.integrations.sglang import _engine
from warpkiln.ops._quantize_fp8 import BLOCK


class _Settings(NamedTuple):
    batch_invariant: Callable[[], bool]
    constant_weights: bool


_settings: _Settings | None = None  # None while we serve no layer.


def hooks() -> _servers.Hooks:
    return {
        "srt.layers.quantization.fp8_utils.dispatch_w8a8_block_fp8_linear": _choose,
        "srt.layers.quantization.fp8_utils.deepgemm_w8a8_block_fp8_linear_with_fallback": _linear,
    }


def _choose(
    original: Callable[..., Any],
    weight_block_size: Sequence[int] | None = None,
    act_scale_ue8m0: bool = False,
) -> Any:
    """SGLang calls this for each layer that it builds. `--fp8-gemm-backend` has the last word."""
    from sglang.srt.layers import deep_gemm_wrapper
    from sglang.srt.layers.quantization import fp8_utils, mxfp8_input

    global _settings
    theirs, _settings = original(weight_block_size, act_scale_ue8m0), None
    if reason := _servers.refusal("sglang", "linear", _engine.compute_capability()):
        return _leave(theirs, reason)
    if not fp8_utils.get_fp8_gemm_runner_backend().is_auto():
        return _leave(theirs, "gives way to --fp8-gemm-backend")
    is_resident = _engine.has_constant_weights()
    _settings = _Settings(mxfp8_input.batch_invariant_or_deterministic, is_resident)
    # compressed-tensors' layers ask before they know their blocks, so each call checks again.
    if weight_block_size is not None and list(weight_block_size) != [BLOCK, BLOCK]:
        return _leave(theirs, "needs weights in blocks of 128 x 128")
    _servers.announce_taken("sglang", ["the linear layers with FP8 weights in blocks"], is_resident)

    # On Blackwell, a layer with the DeepGEMM function would have its weights requantised.
    if deep_gemm_wrapper.ENABLE_JIT_DEEPGEMM and not deep_gemm_wrapper.DEEPGEMM_SCALE_UE8M0:
        ours = fp8_utils.deepgemm_w8a8_block_fp8_linear_with_fallback
    else:
        ours = partial(_linear, theirs)
    return partial(ours, act_scale_ue8m0=True) if act_scale_ue8m0 else ours


def _leave(theirs: Any, reason: str) -> Any:
    _servers.announce_left("sglang", "some FP8 linear layers", reason)
    return theirs


def _linear(
    theirs: Callable[..., Tensor],
    input: Tensor,
    weight: Tensor,
    block_size: Sequence[int],
    weight_scale: Tensor,
    input_scale: Tensor | None = None,
    bias: Tensor | None = None,
    **options: Any,
) -> Tensor:
    # int32 is Blackwell's form of scales, four to a word.
    is_packed = any(s is not None and s.dtype == torch.int32 for s in (weight_scale, input_scale))
    if _settings is None or list(block_size) != [BLOCK, BLOCK] or weight.dim() != 2 or is_packed:
        return theirs(input, weight, block_size, weight_scale, input_scale, bias, **options)
    return _servers.linear(
        input,
        input_scale,
        weight,
        weight_scale,
        bias,
        out=options.get("output"),
        out_dtype=input.dtype if input_scale is None else torch.bfloat16,
        pow2_scales=options.get("act_scale_ue8m0", False),
        batch_invariant=_settings.batch_invariant(),
        # Any other tensor may have been gathered or stacked just now.
        constant_weights=_settings.constant_weights and isinstance(weight, torch.nn.Parameter),
    )
