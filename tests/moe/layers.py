"""Seeded expert layers, and the check of a result."""

import torch

import warpkiln as wk
from tests.support.tensors import guarded
from warpkiln import reference
from warpkiln._check.moe_bounds import assert_expert_layer


def layer(
    device,
    format="fp8",
    tokens=(37,),
    experts=5,
    hidden=320,
    inner=96,
    topk=3,
    dtype=torch.bfloat16,
    bias=False,
    activation="silu",
):
    """The arguments of a call, and its weights as float64."""
    torch.manual_seed(0)
    call, weights = {"format": format, "activation": activation}, {}
    up_rows = inner if activation == "relu2" else 2 * inner
    for name, shape in (("up", (up_rows, hidden)), ("down", (hidden, inner))):
        w = (
            torch.randn(experts, *shape)
            * torch.rand(experts, 1, 1).add(1)
            / max(shape[1], 1) ** 0.5
        )
        if format == "fp8":
            q, scale = reference.quantize_fp8(w, (128, 128))
            weights[name] = reference.dequantize_fp8(q, scale, (128, 128), dtype=torch.float64)
        elif format == "nvfp4":
            q, scale, factor = reference.quantize_nvfp4(w)
            factor = call[f"w_{name}_global_scale"] = factor * torch.rand(w.shape[:2]).add(0.5)
            weights[name] = reference.dequantize_nvfp4(q, scale, factor, dtype=torch.float64)
        else:
            q, scale = reference.quantize_mx(w, format)
            weights[name] = reference.dequantize_mx(q, scale, format, dtype=torch.float64)
        call[f"w_{name}"], call[f"w_{name}_scale"] = q, scale
        call[f"{name}_bias"] = torch.randn(experts, shape[0]).to(dtype) if bias else None
    call["x"] = torch.randn(*tokens, hidden).to(dtype)
    call["topk_ids"] = torch.randint(-1, experts, (*tokens, topk), dtype=torch.int32)
    call["topk_weights"] = torch.rand(*tokens, topk)
    return {k: v.to(device) if torch.is_tensor(v) else v for k, v in call.items()}, weights


def check(call, kernel=None):
    out = guarded(call["x"].shape, call["x"].dtype, call["x"].device)
    wk.moe(**call, out=out.tensor, kernel=kernel)
    assert_expert_layer(out.tensor, call)
    out.assert_bands_intact()
    return out.tensor
