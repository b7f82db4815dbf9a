from warpkiln._check import back_ends, bounds, products
from warpkiln._check.description import Call, Description
from warpkiln._check.descriptions.fp8_gemm import FORMS
from warpkiln._check.draws import Draw


def _make(draw: Draw) -> Call:
    experts = products.expert_count(draw)
    product = products.product(draw, draw.choice([1, 16, 16, 16]), experts)
    rows, groups = products.groups(draw, product.m, experts, padded=True)
    call = products.fp8_operands(draw, product, rows, (experts,)) | groups
    return products.finish(draw, call, product, rows, (experts,))


_PADDED = [products.GROUPS[1] | {"groups": form} for form in ("row_experts", "aligned")]

DESCRIPTION = Description(
    name="fp8_grouped_gemm",
    make=_make,
    examples=[
        *_PADDED,
        *(groups | form for form in FORMS + products.EPILOGUES for groups in products.GROUPS),
    ],
    expect=products.expecting("fp8_grouped_gemm", bounds.FP8_RANDOM_DATA),
    back_ends=back_ends.PRODUCTS,
    poisonable=products.OPERANDS,
    plans=products.planning("fp8_grouped_gemm"),
)
