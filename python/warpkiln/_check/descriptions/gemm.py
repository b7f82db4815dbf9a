from warpkiln import _C
from warpkiln._check import back_ends, bounds, products
from warpkiln._check.description import Call, Description, by_position
from warpkiln._check.draws import HALVES, Draw


def _make(draw: Draw) -> Call:
    batch = (draw.size("experts", 7),) if draw.flag("batched", 0.3) else ()
    m, n, k = products.sizes(draw, draw.choice([1, 8, 8]), max([*batch, 1]))
    rows = (*batch, m) if batch else draw.leading(m)
    dtype, trans_b = draw.option("dtype", HALVES), draw.flag("trans_b", 0.5)
    b = draw.normal(*batch, *((n, k) if trans_b else (k, n)), dtype=dtype)
    call = {"a": draw.normal(*rows, k, dtype=dtype), "b": b, "trans_b": trans_b}
    return products.finish(draw, call, rows, (*batch, n), ("acc",))


_PROBLEMS = [*products.SIZES, {"m": 35, "n": 51, "k": 77, "batched": True, "experts": 3}]
_FORMS = [
    {"dtype": dtype, "out_dtype": dtype, "trans_b": trans_b}
    for dtype in HALVES
    for trans_b in (False, True)
]

DESCRIPTION = Description(
    name="gemm",
    make=_make,
    examples=[
        {
            **problem,
            **form,
            **({"acc": True, "acc_dtype": form["dtype"]} if (i + j) % 3 == 1 else {}),
        }
        for i, problem in enumerate(_PROBLEMS)
        for j, form in enumerate(_FORMS)
    ],
    expect=products.expecting("gemm", bounds.FLOAT32_RANDOM_DATA),
    back_ends={
        **back_ends.PRODUCTS,
        "sm_100": back_ends.MMA_SYNC,
        "Iluvatar": back_ends.BackEnd(
            "cuinfer, in float16", "run against a stand-in for the library, never on hardware"
        ),
    },
    poisonable=products.OPERANDS,
    plans=lambda call, facts: _C.gemm_plans(facts, *by_position("gemm", call)[:-1]),
)
