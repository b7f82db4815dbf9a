from warpkiln._check import back_ends, bounds, products
from warpkiln._check.description import Call, Description
from warpkiln._check.descriptions.fp8_gemm import FORMS
from warpkiln._check.draws import Draw


def _make(draw: Draw) -> Call:
    experts = products.expert_count(draw)
    m, n, k = products.sizes(draw, draw.choice([1, 16, 16, 16]), experts)
    rows, groups = products.groups(draw, m, experts)
    call = products.fp8_operands(draw, rows, n, k, (experts,)) | groups
    return products.finish(draw, call, rows, (experts, n), ("bias",))


DESCRIPTION = Description(
    name="fp8_grouped_gemm",
    make=_make,
    examples=[groups | form for groups in products.GROUPS for form in FORMS],
    expect=products.expecting("fp8_grouped_gemm", bounds.FP8_RANDOM_DATA),
    back_ends=back_ends.PRODUCTS,
    poisonable=products.OPERANDS,
    plans=products.fp8_plans,
)
