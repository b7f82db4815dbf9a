"""`moe` as the method of vLLM's expert layers.

vLLM's own method still creates and loads the weights. We read them in the checkpoint's layout, so
nothing is padded or reordered afterwards.
"""

from typing import Any

from torch import Tensor
from vllm.model_executor.layers.fused_moe import FusedMoEMethodBase, RoutedExperts
from vllm.model_executor.layers.quantization.compressed_tensors.compressed_tensors_moe import (
    compressed_tensors_moe_w4a4_nvfp4,
    compressed_tensors_moe_w8a8_fp8,
)
from vllm.model_executor.layers.quantization.fp8 import Fp8MoEMethod
from vllm.model_executor.layers.quantization.modelopt import (
    ModelOptFp8MoEMethod,
    ModelOptNvFp4FusedMoE,
)
from vllm.model_executor.layers.quantization.mxfp4 import GptOssMxfp4MoEMethod
from vllm.model_executor.utils import refill_derived

from warpkiln._weight import FORMATS, QuantizedWeight
from warpkiln.integrations import _servers
from warpkiln.integrations._servers import HALF_DTYPES, Needs
from warpkiln.integrations.vllm import _engine, _formats
from warpkiln.ops._moe import moe
from warpkiln.ops._quantize_fp8 import BLOCK

_CompressedFp8: Any = compressed_tensors_moe_w8a8_fp8.CompressedTensorsW8A8Fp8MoEMethod
_CompressedNvFp4: Any = compressed_tensors_moe_w4a4_nvfp4.CompressedTensorsW4A4Nvfp4MoEMethod
_ACTIVATIONS = {"silu": "silu", "swigluoai": "gpt_oss"}


class Experts(FusedMoEMethodBase):  # type: ignore[misc]
    """Comes before one of vLLM's methods in a class, and replaces all but its weights."""

    format: str
    codes_name = "weight"
    scale_name = "weight_scale"
    # The scale of each whole matrix, if there is one. vLLM has two for the gate and up rows.
    factor_name: str | None = None
    promises: _engine.Promises
    is_monolithic = skip_forward_padding = has_unpadded_output = accepts_quantized_input = False

    def maybe_roundup_sizes(self, hidden: int, inner: int, *rest: Any) -> tuple[int, int]:
        return hidden, inner

    def process_weights_after_loading(self, layer: Any) -> None:
        """Each row keeps its matrix's scale, where vLLM would make gate and up share one."""
        for part in ("w13", "w2") if self.factor_name else ():
            experts, rows, _ = getattr(layer, f"{part}_{self.codes_name}").shape
            factors = getattr(layer, f"{part}_{self.factor_name}").data.view(experts, -1)
            factors = 1 / factors if self.factor_name == "weight_global_scale" else factors
            by_row = factors.repeat_interleave(rows // factors.shape[1], 1)
            refill_derived(layer, f"{part}_warpkiln_factors", by_row[..., None])

    def get_fused_moe_quant_config(self, layer: Any) -> None:
        pass

    def apply(
        self, layer: Any, x: Tensor, topk_weights: Tensor, topk_ids: Tensor, **shared: Any
    ) -> Tensor:
        """vLLM runs any shared expert itself, since we do not offer to overlap it."""
        up, down = self._weight(layer, "w13"), self._weight(layer, "w2")
        return moe(
            x,
            *up.operands(),
            *down.operands(),
            topk_ids,
            topk_weights,
            format=self.format,
            w_up_global_scale=up.global_scale,
            w_down_global_scale=down.global_scale,
            up_bias=getattr(layer, "w13_bias", None),
            down_bias=getattr(layer, "w2_bias", None),
            activation=_ACTIVATIONS[layer.activation.value],
            expert_map=layer.expert_map,
            **self.promises,
        )

    def _weight(self, layer: Any, part: str) -> QuantizedWeight:
        codes, scales = (getattr(layer, f"{part}_{n}") for n in (self.codes_name, self.scale_name))
        factors = getattr(layer, f"{part}_warpkiln_factors", None)
        if self.factor_name == self.scale_name and factors is not None:
            scales, factors = factors, None
        return QuantizedWeight(FORMATS[self.format], codes, scales, factors)


class WarpkilnFp8MoEMethod(Experts, Fp8MoEMethod):  # type: ignore[misc]
    format = "fp8"


class WarpkilnCompressedFp8MoEMethod(Experts, _CompressedFp8):  # type: ignore[misc]
    format = "fp8"


class WarpkilnModelOptFp8MoEMethod(Experts, ModelOptFp8MoEMethod):  # type: ignore[misc]
    format = "fp8"


class WarpkilnMxfp4MoEMethod(Experts, GptOssMxfp4MoEMethod):  # type: ignore[misc]
    format = "e2m1"


class WarpkilnModelOptNvFp4MoEMethod(Experts, ModelOptNvFp4FusedMoE):  # type: ignore[misc]
    format, factor_name = "nvfp4", "weight_scale_2"


class WarpkilnCompressedNvFp4MoEMethod(Experts, _CompressedNvFp4):  # type: ignore[misc]
    format, codes_name, factor_name = "nvfp4", "weight_packed", "weight_global_scale"


# Ours, by the method of vLLM's that each replaces.
_METHODS = {ours.__bases__[1]: ours for ours in Experts.__subclasses__()}


def register() -> None:
    """vLLM's hook for expert kernels is for other platforms, and only for FP8."""
    _engine.after(RoutedExperts, "_get_quant_method", _choose)


def _choose(layer: Any, method: Any) -> Any:
    if _engine.takes("experts", "some expert layers", lambda: _needs(layer, method)):
        method.__class__ = _METHODS[type(method)]
        if method.format == "fp8":
            _name_fp8_scales(method)
        method.promises = _engine.promises()
    return method


def _fp8_block(method: Any) -> Any:
    return getattr(method, "moe_block_shape", getattr(method, "weight_block_size", None))


def _name_fp8_scales(method: Any) -> None:
    method.scale_name = getattr(method, "weight_scale_name", method.scale_name)
    strategy = getattr(getattr(method, "weight_quant", None), "strategy", None)
    if not _fp8_block(method) and strategy != "channel":
        method.factor_name = method.scale_name


def _needs(layer: Any, method: Any) -> Needs:
    config = layer.moe_config
    swiglu = (layer.swiglu_alpha, layer.swiglu_beta, layer.swiglu_limit)
    needs = {
        "FP8, NVFP4 or gpt-oss's MXFP4 weights": type(method) in _METHODS,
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
    format = getattr(_METHODS.get(type(method)), "format", None)
    if format == "nvfp4" or (format == "fp8" and not _fp8_block(method)):
        needs.update(_formats.part_needs("nvfp4" if format == "nvfp4" else "fp8_channel"))
        needs["gate rows that come before the up rows"] = layer.activation.value != "swigluoai"
        needs["scales that are not compressed"] = not getattr(method, "csf_scales", False)
    if format == "fp8" and _fp8_block(method):
        # vLLM starts a new block of scales where the up rows start.
        has_blocks = list(_fp8_block(method)) == [BLOCK, BLOCK] and inner % BLOCK == 0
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
