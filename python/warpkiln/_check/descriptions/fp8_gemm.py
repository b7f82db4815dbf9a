from typing import Any

import torch

from warpkiln._check import back_ends, bounds, products
from warpkiln._check.description import Call, Description
from warpkiln._check.draws import HALVES, Draw


def _make(draw: Draw) -> Call:
    m, n, k = products.sizes(draw, draw.choice([1, 16, 16, 16]))
    rows = draw.leading(m)
    call = products.fp8_operands(draw, rows, n, k)
    call["constant_weights"] = draw.flag("constant_weights", 0.3)
    if draw.flag("unquantised_b", 0.08):
        call |= {"b": draw.normal(n, k, dtype=draw.choice(HALVES)), "b_scale": None}
    return products.finish(draw, call, rows, (n,), ("bias",))


FORMS: list[dict[str, Any]] = [
    {},
    {"by_row": True, "bias": True},
    {"a_dtype": torch.bfloat16, "bias": True},
]

DESCRIPTION = Description(
    name="fp8_gemm",
    make=_make,
    examples=[sizes | form for sizes in products.SIZES for form in FORMS],
    expect=products.expecting("fp8_gemm", bounds.FP8_RANDOM_DATA),
    back_ends=back_ends.PRODUCTS,
    poisonable=products.OPERANDS,
    plans=products.fp8_plans,
)
