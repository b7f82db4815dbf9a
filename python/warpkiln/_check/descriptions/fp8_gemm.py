from typing import Any

import torch

from warpkiln._check import back_ends, bounds, products
from warpkiln._check.description import Call, Description
from warpkiln._check.draws import HALVES, Draw


def _make(draw: Draw) -> Call:
    product = products.product(draw, draw.choice([1, 16, 16, 16]))
    rows = draw.leading(product.m)
    call = products.fp8_operands(draw, product, rows)
    if draw.flag("unquantised_b", 0.08):
        b = draw.normal(product.n, product.k) * product.gain
        call |= {"b": b.to(draw.choice(HALVES)), "b_scale": None}
    return products.finish(draw, call, product, rows)


FORMS: list[dict[str, Any]] = [
    {},
    {"by_row": True, "bias": True},
    {"a_dtype": torch.bfloat16, "bias": True, "acc": True},
    {"activation": "silu", "n": 512},  # The widest gated tile needs halves of whole blocks.
    {"b_by": "row", "a_dtype": torch.bfloat16, "bias": True},
    {"b_by": "row", "activation": "silu", "n": 336},
    {"b_by": "row", "acc": True},
    {"b_by": "matrix", "a_by": "tensor", "a_dtype": torch.float16},
]

DESCRIPTION = Description(
    name="fp8_gemm",
    make=_make,
    examples=[sizes | form for form in FORMS + products.EPILOGUES for sizes in products.SIZES],
    expect=products.expecting("fp8_gemm", bounds.FP8_RANDOM_DATA),
    back_ends=back_ends.PRODUCTS,
    poisonable=products.OPERANDS,
    plans=products.planning("fp8_gemm"),
)
