"""`moe` in place of SGLang's Triton runner, on weights in the checkpoint's layout."""

from collections.abc import Callable
from functools import partial
from typing import Any

from warpkiln.integrations import _servers
from warpkiln.integrations._servers import HALF_DTYPES, Needs
from warpkiln.integrations.sglang import _engine
from warpkiln.ops._moe import moe
from warpkiln.ops._quantize_fp8 import BLOCK

# The weights' format and the name of their scales, by SGLang's method. A subclass may do more.
_FORMATS = {
    "Fp8MoEMethod": ("fp8", "weight_scale_inv"),
    "Mxfp4MoEMethod": ("e2m1", "weight_scale"),
}


def hooks() -> _servers.Hooks:
    is_on = _servers.is_on("sglang", "experts")
    return {"srt.layers.moe.fused_moe_triton.layer.FusedMoE.__init__": _build} if is_on else {}


def _build(original: Callable[..., None], layer: Any, *args: Any, **keywords: Any) -> None:
    original(layer, *args, **keywords)
    capability, needs = _engine.compute_capability(), partial(_needs, layer)
    if _servers.takes("sglang", "experts", "some expert layers", capability, needs):
        is_constant = _engine.has_constant_weights()
        layer.quant_method.process_weights_after_loading = lambda layer: None
        layer.quant_method.apply = partial(_apply, constant_weights=is_constant)
        _servers.announce_taken("sglang", ["the FP8 and MXFP4 expert layers"], is_constant)


def _needs(layer: Any) -> Needs:
    from sglang.srt.layers.moe.utils import get_moe_a2a_backend
    from sglang.srt.runtime_context import get_lora, get_parallel

    method, config = layer.quant_method, layer.moe_runner_config
    if type(method).__name__ not in _FORMATS:
        return {"FP8 or MXFP4 weights": False}
    changes = (config.gemm1_alpha, config.gemm1_clamp_limit)
    is_gpt_oss = None not in changes and config.gate_up_interleaved
    needs = {
        "--moe-runner-backend triton, whose place it takes": (
            layer.runner_backend is not None and layer.runner_backend.is_triton()
        ),
        "tokens that stay on their GPU": get_moe_a2a_backend().is_none(),
        "experts that stay on their GPU": get_parallel().dwdp_size <= 1,
        "LoRA to be off": not get_lora().enable_lora,
        "16-bit activations": config.params_dtype in HALF_DTYPES,
        "a weighted sum of the experts' results": not (
            config.no_combine or config.no_combine_rows or config.apply_router_weight_on_input
        ),
        "SwiGLU, plain or as in gpt-oss": (
            (config.activation, config.is_gated) == ("silu", True)
            and (config.gemm1_beta, config.swiglu_limit) == (None, None)
            and (is_gpt_oss or changes == (None, None))
        ),
    }
    if _FORMATS[type(method).__name__][0] == "fp8":
        needs["FP8 weights in whole blocks of 128 x 128"] = (
            list(method.weight_block_size or ()) == [BLOCK, BLOCK]
            and not (method.use_mxfp8 or method.is_fp4_expert)
            and config.intermediate_size_per_partition % BLOCK == 0
        )
    return needs


def _apply(layer: Any, dispatch_output: Any, *, constant_weights: bool) -> Any:
    """SGLang's dispatcher has already made the ids local, and those of other ranks -1."""
    from sglang.srt.layers.moe.token_dispatcher.standard import StandardCombineInput
    from sglang.srt.layers.quantization.mxfp8_input import batch_invariant_or_deterministic

    config, routes = layer.moe_runner_config, dispatch_output.topk_output
    format, scale_name = _FORMATS[type(layer.quant_method).__name__]
    weights, factor = routes.topk_weights, config.routed_scaling_factor
    activation: dict[str, Any] = {}
    if config.gemm1_alpha is not None:
        activation.update(activation="gpt_oss", swiglu_alpha=config.gemm1_alpha)
        activation.update(swiglu_limit=config.gemm1_clamp_limit)
    result = moe(
        dispatch_output.hidden_states,
        layer.w13_weight,
        getattr(layer, f"w13_{scale_name}"),
        layer.w2_weight,
        getattr(layer, f"w2_{scale_name}"),
        routes.topk_ids,
        weights if factor in (None, 1) else weights * factor,
        format=format,
        up_bias=getattr(layer, "w13_weight_bias", None),
        down_bias=getattr(layer, "w2_weight_bias", None),
        batch_invariant=batch_invariant_or_deterministic(),
        constant_weights=constant_weights,
        **activation,
    )
    return StandardCombineInput(result)
