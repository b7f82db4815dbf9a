from warpkiln._check import back_ends, bounds, products
from warpkiln._check.description import Call, Description
from warpkiln._check.draws import HALVES, Draw


def _make(draw: Draw) -> Call:
    batch = (draw.size("experts", 7),) if draw.flag("batched", 0.3) else ()
    product = products.product(draw, draw.choice([1, 8, 8]), max([*batch, 1]))
    m, n, k, _ = product
    rows = (*batch, m) if batch else draw.leading(m)
    dtype, trans_b = draw.option("dtype", HALVES), draw.flag("trans_b", 0.5)
    b = draw.normal(*batch, *((n, k) if trans_b else (k, n)), dtype=dtype) * product.gain
    call = {"a": draw.normal(*rows, k, dtype=dtype), "b": b, "trans_b": trans_b}
    return products.finish(draw, call, product, rows)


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
    ]
    + [
        sizes | form | {"trans_b": i > 0}
        for i, form in enumerate(products.EPILOGUES)
        for sizes in products.SIZES
    ],
    expect=products.expecting("gemm", bounds.FLOAT32_RANDOM_DATA),
    back_ends={
        **back_ends.PRODUCTS,
        "sm_100": back_ends.BackEnd("TMA and tcgen05", back_ends.EMULATED),
        "Iluvatar": back_ends.BackEnd(
            "cuinfer, in float16", "run against a stand-in for the library, never on hardware"
        ),
    },
    poisonable=products.OPERANDS,
    plans=products.planning("gemm"),
)
