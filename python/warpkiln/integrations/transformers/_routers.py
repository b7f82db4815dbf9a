"""The forward of the routers that `route` can serve. Each gives (logits, weights, ids)."""

from typing import Any

import torch
from torch import Tensor

from warpkiln.integrations.transformers._forward import Switch
from warpkiln.ops._gemm import gemm
from warpkiln.ops._route import route

# By name, since routers with the same attributes can choose in different ways.
_SOFTMAX = {
    f"{family}TopKRouter"
    for family in (
        "FlexOlmo",
        "GptOss",
        "MiniMax",
        "Mixtral",
        "Olmoe",
        "Qwen2Moe",
        "Qwen3Moe",
        "Qwen3Next",
        "Qwen3VLMoeText",
        "Qwen3_5Moe",
    )
}
_LIKE_DEEPSEEK = {
    f"{family}TopkRouter"
    for family in (
        "DeepseekV3",
        "DeepseekV32",
        "Dots1",
        "ExaoneMoe",
        "Glm4Moe",
        "Glm4MoeLite",
        "GlmMoeDsa",
        "KimiLinear",
        "NemotronH",
    )
}
_MAX_EXPERTS, _MAX_GROUPS = 1024, 32


def switch_for(module: Any) -> Switch | None:
    cls = type(module)
    if not cls.__module__.startswith("transformers.models."):  # Remote code reuses the names.
        return None
    if cls.__name__ in _SOFTMAX:
        forward = _softmax
    elif cls.__name__ in _LIKE_DEEPSEEK and module.num_group <= _MAX_GROUPS:
        forward = _like_deepseek
    else:
        return None
    return Switch(forward, "route") if len(module.weight) <= _MAX_EXPERTS else None


def _softmax(self: Any, hidden_states: Tensor, **options: Any) -> tuple[Tensor, Tensor, Tensor]:
    logits = _logits(self, hidden_states, hidden_states.dtype, **options)
    ids, weights = route(logits, self.top_k, renormalize=getattr(self, "norm_topk_prob", True))
    return logits, weights, ids


def _like_deepseek(
    self: Any, hidden_states: Tensor, **options: Any
) -> tuple[Tensor, Tensor, Tensor]:
    logits = _logits(self, hidden_states, torch.float32, **options)
    ids, weights = route(
        logits,
        self.top_k,
        scoring="sigmoid",
        bias=self.e_score_correction_bias,
        renormalize=bool(self.norm_topk_prob),
        groups=self.num_group,
        topk_groups=self.topk_group,
        scale=self.routed_scaling_factor,
    )
    return logits, weights, ids


def _logits(router: Any, x: Tensor, dtype: torch.dtype, **options: Any) -> Tensor:
    x, weight, bias = x.reshape(-1, x.shape[-1]), router.weight, getattr(router, "bias", None)
    if x.dtype == weight.dtype and x.element_size() == 2:
        return gemm(x, weight, trans_b=True, bias=bias, out_dtype=dtype, **options)
    # We have no float32 product, so it stays the model's own.
    return torch.nn.functional.linear(x.to(dtype), weight.to(dtype), bias)
