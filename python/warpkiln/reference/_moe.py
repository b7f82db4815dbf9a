"""A mixture-of-experts layer."""

from typing import Any

import torch
from torch import Tensor

from warpkiln.reference._fp8 import fp8_gemm, quantize_fp8
from warpkiln.reference._groups import of_expert
from warpkiln.reference._mx import mx_gemm
from warpkiln.reference._product import activate


def local_ids(topk_ids: Tensor, expert_map: Tensor | None, experts: int) -> Tensor:
    """Each pair's index in the weights, or `experts` if it is skipped."""
    ids = topk_ids.long()
    if expert_map is not None:
        padded = torch.nn.functional.pad(expert_map.long(), (0, 1), value=-1)
        ids = padded[ids.where((ids >= 0) & (ids < len(expert_map)), -1)]
    return ids.where((ids >= 0) & (ids < experts), experts)


def inner_dtype(x: Tensor, format: str) -> torch.dtype:
    """What the activation's result is rounded to. For FP8 weights it is then quantised."""
    return torch.bfloat16 if format == "fp8" else x.dtype


def moe(
    x: Tensor,
    w_up: Tensor,
    w_up_scale: Tensor | None,
    w_down: Tensor,
    w_down_scale: Tensor | None,
    topk_ids: Tensor,
    topk_weights: Tensor,
    *,
    format: str = "fp8",
    w_up_global_scale: Tensor | None = None,
    w_down_global_scale: Tensor | None = None,
    up_bias: Tensor | None = None,
    down_bias: Tensor | None = None,
    activation: str = "silu",
    swiglu_alpha: float = 1.702,
    swiglu_limit: float = 7.0,
    expert_map: Tensor | None = None,
    acc: Tensor | None = None,
    batch_invariant: bool = False,
    out_dtype: torch.dtype | None = None,
) -> Tensor:
    """Nothing is rounded but the two products' inputs and the result."""
    exactly: dict[str, Any] = {"out_dtype": torch.float64, "batch_invariant": batch_invariant}

    def project(a: Tensor, expert: int, b: Tensor, *others: Tensor | None) -> Tensor:
        scale, factor, bias = others
        options: dict[str, Any] = exactly | {"bias": None if bias is None else bias[expert]}
        if format == "fp8":
            a, a_scale = quantize_fp8(a)
            return fp8_gemm(a, b[expert], a_scale, of_expert(scale, expert), **options)
        options |= {"b_format": format, "b_global_scale": of_expert(factor, expert)}
        return mx_gemm(a, b[expert], None, None if scale is None else scale[expert], **options)

    tokens = x.shape[:-1].numel()
    rows = x.reshape(tokens, x.shape[-1])
    ids, weights = (t.reshape(tokens, t.shape[-1]) for t in (topk_ids, topk_weights))
    ids = local_ids(ids, expert_map, len(w_up))
    total = torch.zeros_like(rows, dtype=torch.float64)
    for expert in ids[ids < len(w_up)].unique().tolist():
        token, slot = (ids == expert).nonzero().unbind(1)
        h = project(rows[token], expert, w_up, w_up_scale, w_up_global_scale, up_bias)
        h = activate(h, activation, swiglu_alpha, swiglu_limit).to(inner_dtype(x, format))
        y = project(h, expert, w_down, w_down_scale, w_down_global_scale, down_bias)
        total.index_add_(0, token, weights[token, slot, None].double() * y)
    total = total.reshape(x.shape)
    return (total if acc is None else total + acc.double()).to(out_dtype or x.dtype)
