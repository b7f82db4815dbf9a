"""`moe` as the method of vLLM's expert layers.

vLLM's own method still creates and loads the weights. We read them in the checkpoint's layout, so
nothing is padded or reordered afterwards.
"""

from typing import Any

from torch import Tensor
from vllm.model_executor.layers.fused_moe import FusedMoEMethodBase, RoutedExperts
from vllm.model_executor.layers.quantization.fp8 import Fp8MoEMethod
from vllm.model_executor.layers.quantization.mxfp4 import GptOssMxfp4MoEMethod

from warpkiln.integrations import _servers
from warpkiln.integrations._servers import HALF_DTYPES, Needs
from warpkiln.integrations.vllm import _engine
from warpkiln.ops._moe import moe
from warpkiln.ops._quantize_fp8 import BLOCK

_ACTIVATIONS = {"silu": "silu", "swigluoai": "gpt_oss"}


class Experts(FusedMoEMethodBase):  # type: ignore[misc]
    """Comes before one of vLLM's methods in a class, and replaces all but its weights."""

    format: str
    scale_name: str
    promises: _engine.Promises
    is_monolithic = skip_forward_padding = has_unpadded_output = accepts_quantized_input = False

    def maybe_roundup_sizes(self, hidden: int, inner: int, *rest: Any) -> tuple[int, int]:
        return hidden, inner

    def process_weights_after_loading(self, layer: Any) -> None:
        pass

    def get_fused_moe_quant_config(self, layer: Any) -> None:
        pass

    def apply(
        self, layer: Any, x: Tensor, topk_weights: Tensor, topk_ids: Tensor, **shared: Any
    ) -> Tensor:
        """vLLM runs any shared expert itself, since we do not offer to overlap it."""
        return moe(
            x,
            layer.w13_weight,
            getattr(layer, f"w13_{self.scale_name}"),
            layer.w2_weight,
            getattr(layer, f"w2_{self.scale_name}"),
            topk_ids,
            topk_weights,
            format=self.format,
            up_bias=getattr(layer, "w13_bias", None),
            down_bias=getattr(layer, "w2_bias", None),
            activation=_ACTIVATIONS[layer.activation.value],
            expert_map=layer.expert_map,
            **self.promises,
        )


class WarpkilnFp8MoEMethod(Experts, Fp8MoEMethod):  # type: ignore[misc]
    format, scale_name = "fp8", "weight_scale_inv"


class WarpkilnMxfp4MoEMethod(Experts, GptOssMxfp4MoEMethod):  # type: ignore[misc]
    format, scale_name = "e2m1", "weight_scale"


_METHODS = {Fp8MoEMethod: WarpkilnFp8MoEMethod, GptOssMxfp4MoEMethod: WarpkilnMxfp4MoEMethod}


def register() -> None:
    """vLLM's hook for expert kernels is for other platforms, and only for FP8."""
    _engine.after(RoutedExperts, "_get_quant_method", _choose)


def _choose(layer: Any, method: Any) -> Any:
    if _engine.takes("experts", "some expert layers", lambda: _needs(layer, method)):
        method.__class__ = _METHODS[type(method)]
        method.promises = _engine.promises()
    return method


def _needs(layer: Any, method: Any) -> Needs:
    config = layer.moe_config
    swiglu = (layer.swiglu_alpha, layer.swiglu_beta, layer.swiglu_limit)
    needs = {
        "FP8 or gpt-oss's MXFP4 weights": type(method) in _METHODS,
        "--moe-backend auto": config.moe_backend == "auto",
        "LoRA to be off": not config.is_lora_enabled,
        **parallel_needs(config.moe_parallel_config),
        "16-bit activations": config.in_dtype in HALF_DTYPES,
        "routing weights on the experts' results": not layer.apply_router_weight_on_input,
        f"an activation among {', '.join(_ACTIVATIONS)}, with no changes": (
            layer.activation.value in _ACTIVATIONS
            and swiglu == (None, None, None)
            and config.qat_activation_key is None
        ),
        "a layer with no substituted experts": not config.require_decomposed_backend,
    }
    inner = config.intermediate_size_per_partition
    if isinstance(method, Fp8MoEMethod):
        # vLLM starts a new block of scales where the up rows start.
        has_blocks = list(method.moe_block_shape or ()) == [BLOCK, BLOCK] and inner % BLOCK == 0
        needs["FP8 weights in whole blocks of 128 x 128"] = has_blocks
    else:
        needs["widths that are multiples of 32"] = inner % 32 == 0 and config.hidden_dim % 32 == 0
    return needs


def parallel_needs(parallel: Any) -> Needs:
    """We serve the modes in which every rank has every token, and vLLM sums the ranks' results."""
    is_alone = parallel.tp_size == parallel.ep_size == 1
    return {
        "tokens that stay on their GPU": (
            parallel.dp_size == parallel.pcp_size == parallel.sp_size == 1
            and not parallel.use_all2all_kernels
        ),
        "experts that stay on their GPU": not parallel.enable_eplb,
        "one GPU, or +parallel in WARPKILN_PLUGIN_PARTS": (
            is_alone or _servers.is_on("vllm", "parallel")
        ),
    }
