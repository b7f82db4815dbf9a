import functools
from typing import Any

import torch

from warpkiln import reference
from warpkiln._check import back_ends, bounds, products
from warpkiln._check.description import Call, Description, Verifier
from warpkiln._check.draws import HALVES, MX_FORMATS, Draw

_A_KINDS: list[Any] = [*HALVES, *MX_FORMATS]


def _operand(draw: Draw, name: str, kind: Any, values: torch.Tensor) -> Call:
    """`kind` is a 16-bit dtype, an MX format or NVFP4."""
    if kind in HALVES:
        return {name: values.to(kind), f"{name}_scale": None}
    if kind == "nvfp4" and name == "a":
        data, scale, _ = reference.quantize_nvfp4(values)
        return {"a": data, "a_scale": scale, "a_format": kind}
    if kind == "nvfp4":
        data, scale, factor = products.nvfp4_weights(draw, values)
        scale = scale.view(torch.uint8) if draw.flag("as_bytes", 0.2) else scale
        return {"b": data, "b_scale": scale, "b_format": kind, "b_global_scale": factor}
    data, scale = reference.quantize_mx(values, kind)
    if draw.flag("far_apart_scales", 0.2):
        shift = torch.randint(-40, 41, (*scale.shape[:-1], 1), device=draw.device)
        scale = (scale + shift).to(torch.uint8)
    forms = [scale] * 6 + [scale.view(torch.float8_e8m0fnu)] * 3 + [None]
    return {
        name: data.view(torch.uint8) if draw.flag("as_bytes", 0.2) else data,
        f"{name}_scale": draw.option(f"{name}_scale", forms),
        f"{name}_format": kind,
    }


def _make(draw: Draw) -> Call:
    experts = (products.expert_count(draw),) if draw.flag("grouped", 0.4) else ()
    a_kind = draw.option("a", [torch.bfloat16] * 2 + _A_KINDS)
    b_kind = draw.option("b", ["e2m1", *MX_FORMATS, "nvfp4", "nvfp4"])
    half_blocks = draw.chance(0.2) and b_kind == "nvfp4" and a_kind in HALVES
    product = products.product(draw, 16 if half_blocks else 32, *experts)
    m, n, k, _ = product
    rows, call = products.groups(draw, m, *experts) if experts else (draw.leading(m), {})
    a, b = draw.uneven(*rows, k), draw.uneven(*experts, n, k) * 8 * product.gain
    call |= _operand(draw, "a", a_kind, a)
    call |= _operand(draw, "b", b_kind, b)
    if a_kind == "nvfp4":
        call["b_global_scale"] = call["b_global_scale"] * reference.quantize_nvfp4(a)[2]
    return products.finish(draw, call, product, rows, experts)


_PROBLEMS = [*products.SIZES, *({**groups, "grouped": True} for groups in products.GROUPS)]
_ADDENDS = {"bias": True, "acc": True, "out_dtype": torch.float32}
_NVFP4: list[dict[str, Any]] = [
    {"b": "nvfp4", "a": torch.float16, "global_scale_dims": 1, **_ADDENDS},
    {"b": "nvfp4", "k": 208},
    {"b": "nvfp4", "activation": "silu", "n": 336, "global_scale_dims": 2, "bias": True},
]


def _expect_scaled(share: float, call: Call) -> Verifier:
    is_scaled = all(call.get(f"{name}_format") in MX_FORMATS for name in "ab")
    return products.expecting("mx_gemm", share if is_scaled else bounds.FLOAT32_RANDOM_DATA)(call)


DESCRIPTION = Description(
    name="mx_gemm",
    make=_make,
    examples=[
        {**problem, "a": kind, "b": MX_FORMATS[(i + j) % 3], **(_ADDENDS if (i + j) % 2 else {})}
        for i, problem in enumerate(_PROBLEMS)
        for j, kind in enumerate(_A_KINDS)
    ]
    + [problem | form for form in products.EPILOGUES for problem in _PROBLEMS]
    + [problem | form for form in _NVFP4 for problem in _PROBLEMS]
    + [problem | {"a": "nvfp4", "b": "nvfp4", **_ADDENDS} for problem in _PROBLEMS],
    expect=products.expecting("mx_gemm", bounds.FLOAT32_RANDOM_DATA),
    back_ends=back_ends.MX_PRODUCTS,
    poisonable=products.OPERANDS,
    plans=products.planning("mx_gemm"),
    expect_by_chip={
        chip: functools.partial(_expect_scaled, share)
        for chip, share in bounds.SCALED_RANDOM_DATA.items()
    },
)
