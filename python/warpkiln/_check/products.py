"""What the descriptions of the matrix products share."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from warpkiln import _C, reference
from warpkiln._check import activation_bounds, bounds
from warpkiln._check.description import Call, Verifier, by_position, tensors_of
from warpkiln._check.draws import FLOATS, HALVES, Draw, Shape
from warpkiln.reference._fp8 import spans_k
from warpkiln.reference._groups import group_rows, padding_rows
from warpkiln.reference._mx import format_of
from warpkiln.reference._product import GATED, activate, result_columns

E4M3 = torch.float8_e4m3fn
OPERANDS = ("a", "b", "a_scale", "b_scale", "bias", "acc")
FP8_SCALES = [torch.float32, torch.float32, torch.bfloat16, torch.float8_e8m0fnu]

# Partial tiles in each dimension, and enough of K to split it and to wrap a ring of stages.
SIZES: list[dict[str, Any]] = [
    {"m": 13, "n": 1000, "k": 384},
    {"m": 1, "n": 200, "k": 2432},
    {"m": 523, "n": 776, "k": 640},
    {"m": 75, "n": 328, "k": 1184},
]
GROUPS: list[dict[str, Any]] = [
    {"m": 160, "n": 200, "k": 384, "experts": 4, "groups": "counts"},
    {"m": 300, "n": 200, "k": 384, "experts": 4, "groups": "offsets"},
]
# Each activation, alone and with the other keywords. A kernel applies a gate itself only if N is a
# multiple of 16, which none of the sizes above is.
EPILOGUES: list[dict[str, Any]] = [
    {"activation": "silu"},
    {"activation": "relu2", "bias": True, "acc": True, "in_place": True},
    {"activation": "silu", "n": 336},
    {"activation": "gelu_tanh", "n": 336, "batch_invariant": True, "out_dtype": torch.float32},
    {"activation": "gpt_oss", "n": 336, "bias": True, "acc": True, "constant_weights": True},
]


class Product(NamedTuple):
    m: int
    n: int
    k: int
    activation: str | None

    @property
    def gain(self) -> float:
        """For `b`, so that sums of terms near 1 fall where the activations differ and clamp."""
        return 2.0 ** (1 - self.k.bit_length() // 2) if self.activation else 1


def product(draw: Draw, k_multiple: int, experts: int = 1) -> Product:
    """One of M, N and K may be long."""
    limits = {"m": 600, "n": 2500, "k": 4000}
    if draw.chance(0.2):
        limits = dict.fromkeys(limits, 400) | {draw.choice("mnk"): 30_000}
    share = max(experts // 4, 1)
    activation = draw.option("activation", [None] * 5 + [*GATED, "relu2"])
    n_multiple = draw.choice([2, 16, 16] if activation in GATED else [1, 8, 8])
    return Product(
        draw.size("m", limits["m"]),
        draw.size("n", max(limits["n"] // share, 16), n_multiple),
        draw.size("k", min(limits["k"], 30_000 // experts), k_multiple),
        activation,
    )


def expert_count(draw: Draw) -> int:
    return draw.size("experts", 300 if draw.chance(0.05) else 7, least=1)


def groups(draw: Draw, rows: int, experts: int, padded: bool = False) -> tuple[Shape, Call]:
    """The leading dimensions of `a`, and its groups. Only some ops take those that are `padded`."""
    form = draw.option("groups", ["offsets", "counts", *["row_experts", "aligned"] * padded])
    if form == "row_experts":
        ids: list[int] = []
        for end in [*draw.rising(draw.option("runs", [6, 0, 2, rows]), rows), rows]:
            ids += [draw.contents.randrange(-1, experts)] * (end - len(ids))
        return (rows,), {"row_experts": draw.indices(ids, experts, dtype=torch.int32)}
    if form != "counts":
        call: Call = {
            "offsets": draw.indices(draw.rising(experts, rows), rows + 1, dtype=torch.int32)
        }
        if form == "aligned":
            call["alignment"] = draw.option("alignment", [32, 128, 3])
        return (rows,), call
    rows = -(-rows // experts)
    counts = [draw.contents.choice([0, rows, *draw.rising(2, rows)]) for _ in range(experts)]
    return (experts, rows), {"counts": draw.indices(counts, rows + 1, dtype=torch.int32)}


def _unused_rows(call: Call) -> Tensor:
    """A mask of the rows that are in no group."""
    a, forms = call["a"], [call.get(name) for name in ("offsets", "counts", "row_experts")]
    is_grouped = any(form is not None for form in forms)
    unused = torch.full(a.shape[:-1], is_grouped, device=a.device)
    if is_grouped:
        offsets, counts, ids = forms
        for rows in group_rows(a, len(call["b"]), offsets, counts, ids, call.get("alignment", 1)):
            unused[rows] = False
    return unused[..., None]


def _outside_groups(call: Call) -> Tensor:
    """What the rows in no group hold afterwards."""
    groups = call.get("offsets"), call.get("row_experts"), call.get("alignment", 1)
    padding = padding_rows(call["a"], len(call["b"]), *groups)
    out: Tensor = call["out"].double()
    return out.masked_fill(padding[..., None], 0)


def finish(draw: Draw, call: Call, product: Product, rows: Shape, experts: Shape = ()) -> Call:
    """Adds to the operands the keywords that all products take."""
    call["activation"] = product.activation
    call |= {name: draw.flag(name, 0.25) for name in ("batch_invariant", "constant_weights")}
    shapes = {"bias": (*experts, product.n)}
    shapes["acc"] = (*rows, result_columns(product.n, product.activation))
    for name, shape in shapes.items():
        if draw.flag(name, 0.4):
            values = draw.normal(*shape) * (2 if product.activation else 8)
            call[name] = values.to(draw.option(f"{name}_dtype", FLOATS))
    call["out"] = draw.output(shapes["acc"], draw.option("out_dtype", [torch.bfloat16, *FLOATS]))
    if "acc" in call and draw.flag("in_place", 0.4):
        call["out"] = call["acc"]
    if draw.flag("nan_in_unused_rows", 0.5):
        for tensor in (call[name] for name in ("a", "a_scale") if call.get(name) is not None):
            if tensor.shape[:-1] == rows and tensor.dim():  # Not a scale that all rows share.
                nan = 255 if tensor.itemsize == 1 else -1
                bounds.bits(tensor).masked_fill_(_unused_rows(call), nan)
    return call


def fp8_operands(draw: Draw, product: Product, rows: Shape, experts: Shape = ()) -> Call:
    """Scales differ widely from block to block, since equal ones would hide a wrong index."""
    n, k, far_apart = product.n, product.k, draw.flag("far_apart_scales", 0.2)

    def codes(*shape: int) -> Tensor:
        return (draw.normal(*shape, k) * 64).clamp(-448, 448).to(E4M3)

    def scales(name: str, *shape: int) -> Tensor:
        scale = draw.normal(*shape).clamp(-2, 2).exp2() / 64
        factor = draw.powers_of_two(scale.shape, -30, 10) if far_apart else 1
        scale *= product.gain if name == "b_scale" else 1
        dtypes = FP8_SCALES if b_by == "block" else [torch.float32] * 12 + FP8_SCALES
        return (scale * factor).to(draw.option(f"{name}_dtype", dtypes))

    blocks = -(-k // 128)
    b_by = draw.option("b_by", ["block"] * 5 + ["row", "row", "matrix", "tensor"])
    b_shapes = {
        "block": (*experts, n if draw.flag("by_row", 0.25) else -(-n // 128), blocks),
        "row": (*experts, n, 1),
        "matrix": draw.choice([experts, (*experts, 1, 1)]),
        "tensor": draw.choice([(), (1,)]),
    }
    call: Call = {"b": codes(*experts, n), "b_scale": scales("b_scale", *b_shapes[b_by])}
    likeliest = ["block"] * 8 if b_by == "block" else ["row"] * 3
    a_by = draw.option("a_by", [*likeliest, "tensor", "row", "block"])
    a_shapes = {"block": (*rows, blocks), "row": (*rows, 1), "tensor": draw.choice([(), (1,)])}
    a_scale = scales("a_scale", *a_shapes[a_by])
    dtype = draw.option("a_dtype", [E4M3, E4M3, *HALVES])
    if dtype == E4M3:
        return call | {"a": codes(*rows), "a_scale": a_scale}
    a = (4 * draw.uneven(*rows, k)).to(dtype)
    return call | {"a": a, "a_scale": a_scale if a_by == "tensor" else None}


def nvfp4_weights(draw: Draw, values: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The global scale is one value, or differs among the experts or among the rows."""
    data, scale, factor = reference.quantize_nvfp4(values)
    leading = values.shape[: min(draw.option("global_scale_dims", [0, 1, 2]), values.dim() - 1)]
    return data, scale, factor * draw.normal(*leading).clamp(-1, 1).exp2()


def planning(op: str) -> Callable[[Call, _C.DeviceFacts], list[tuple[str, float]]]:
    return lambda call, facts: getattr(_C, f"{op}_plans")(facts, *by_position(op, call))


def _magnitudes(call: Call, name: str) -> Tensor:
    values: Tensor = call[name]
    if values.itemsize > 1:
        return values.abs()
    has_two_signs = format_of(values, call.get(f"{name}_format")) in ("e2m1", "nvfp4")
    return (values.view(torch.uint8) & (0x77 if has_two_signs else 0x7F)).view(values.dtype)


def _has_infinity(call: Call) -> bool:
    values = (t for t in tensors_of(call).values() if t.is_floating_point())
    return any(tensor.float().isinf().any() for tensor in values)


def expecting(op: str, share: float) -> Callable[[Call], Verifier]:
    """A sum, with its bias, is off by at most `share` of the sum of its terms' magnitudes."""

    def expect(call: Call) -> Verifier:
        later = ("activation", "acc", "out", "constant_weights")
        given = {name: value for name, value in call.items() if name not in later}
        # It slows the reference, and changes its result only where it decides how `a` is quantised.
        if not (
            op == "fp8_gemm" and call["a_scale"] is None and spans_k(call["b"], call["b_scale"])
        ):
            given.pop("batch_invariant", None)
        terms = {name: _magnitudes(call, name) for name in ("a", "b", "bias") if name in call}
        sums, magnitude = (
            getattr(reference, op)(**given | changes, out_dtype=torch.float64)
            for changes in ({}, terms)
        )
        activation, error = call.get("activation"), share * magnitude.abs()
        exact, unused = activate(sums, activation), _unused_rows(call)
        unspecified = torch.zeros_like(unused)
        if activation:
            error = activation_bounds.error_after(activation, sums, error)
        if activation in ("relu2", "gpt_oss") and _has_infinity(call):
            # Such a sum may be NaN or infinite, and these activations clamp only the second.
            first, second = activation_bounds.operands(sums, activation)
            unspecified = ~(first + second).isfinite() & ~unused
        if "acc" in call:
            exact, error = exact + call["acc"], error + share * call["acc"].double().abs()
        exact, error = (
            torch.where(unused, _outside_groups(call), exact),
            error.masked_fill(unused, 0),
        )

        def verify(after: Call) -> None:
            got, want, bound = (t.masked_fill(unspecified, 0) for t in (after["out"], exact, error))
            bounds.assert_result(got, want, bound)

        return verify

    return expect
