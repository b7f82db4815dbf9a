"""Generated calls of the matrix products and of the expert layer."""

from dataclasses import fields, replace

import torch

import warpkiln as wk
from tests.stress.draws import FLOATS, HALVES
from tests.stress.op import Op, nan_unless_finite
from tests.support import fp8, mx
from tests.support.gemm import Product
from tests.support.tensors import bits
from warpkiln import _C, reference
from warpkiln._check import bounds, moe_bounds
from warpkiln.reference._groups import group_rows

_SCALES = [torch.float32, torch.float32, torch.bfloat16, torch.float8_e8m0fnu]


def _verifier(exact, error):
    exact = nan_unless_finite(exact)

    def verify(call):
        got = call["out"]
        overflows = got.isinf() & (exact.abs() + error > torch.finfo(got.dtype).max)
        bounds.assert_rounded(
            nan_unless_finite(got), exact.masked_fill(overflows, torch.nan), error
        )

    return verify


def _problem(kind, call):
    return kind(**{field.name: call.get(field.name) for field in fields(kind)})


def _sizes(draw, k_multiple, experts=1):
    """M, N and K, of which one may be long."""
    limits = {"m": 600, "n": 2500, "k": 4000}
    if draw.chance(0.2):
        limits = dict.fromkeys(limits, 400) | {draw.choice("mnk"): 30_000}
    share = max(experts // 4, 1)
    return (
        draw.size("m", limits["m"]),
        draw.size("n", max(limits["n"] // share, 16), draw.choice([1, 8, 8])),
        draw.size("k", min(limits["k"], 30_000 // experts), k_multiple),
    )


def _experts(draw):
    return draw.size("experts", 300 if draw.chance(0.05) else 7, least=1)


def _groups(draw, rows, experts):
    """The leading dimensions of `a`, and its offsets or counts."""
    if draw.chance(0.5):
        return (rows,), {"offsets": draw.stray(draw.rising(experts, rows), rows + 1)}
    rows = -(-rows // experts)
    counts = [draw.contents.choice([0, rows, *draw.rising(2, rows)]) for _ in range(experts)]
    return (experts, rows), {"counts": draw.stray(counts, rows + 1)}


def _grouped_rows(call):
    return group_rows(call["a"], call.get("offsets"), call.get("counts"))


def _unused_rows(call):
    unused = torch.ones(call["a"].shape[:-1], dtype=torch.bool)
    for rows in _grouped_rows(call):
        unused[rows] = False
    return unused.to(call["a"].device)[..., None]


def _poison_unused_rows(call):
    unused = _unused_rows(call)
    for tensor in (call["a"], call["a_scale"]):
        if tensor is not None:
            bits(tensor).masked_fill_(unused, 255 if tensor.itemsize == 1 else -1)


def _with_output(draw, call, shape):
    """Adds `out`, and gives the addends dtypes of their own."""
    call["out"] = draw.output(shape, draw.choice([torch.bfloat16, *FLOATS]))
    for name in ("bias", "acc"):
        if call.get(name) is not None:
            call[name] = call[name].to(draw.choice(FLOATS))
    if call.get("acc") is not None and draw.chance(0.4):
        call["out"] = call["acc"]
    return call


def _fp8_operands(draw, rows, n, k, experts=()):
    row_scales, count = draw.chance(0.25), experts[0] if experts else 1
    stored_n = n if row_scales else fp8.blocks(n) * 128
    problem = fp8.Gemm.random(
        rows,
        count * stored_n,
        k,
        draw.device,
        a_dtype=draw.choice([fp8.E4M3, fp8.E4M3, *HALVES]),
        row_scales=row_scales,
        bias=draw.chance(0.4),
        seed=draw.torch_seed,
    )
    call = dict(vars(problem), batch_invariant=draw.chance(0.2))
    call["b"] = problem.b.view(*experts, stored_n, k)[..., :n, :]
    call["b_scale"] = problem.b_scale.view(*experts, len(problem.b_scale) // count, fp8.blocks(k))
    if problem.bias is not None:
        call["bias"] = problem.bias.view(*experts, stored_n)[..., :n]
    far_apart = draw.chance(0.2)
    for name in ("a_scale", "b_scale"):
        if call[name] is not None:
            factor = draw.powers_of_two(call[name].shape, -30, 10) if far_apart else 1
            call[name] = (call[name] * factor).to(draw.choice(_SCALES))
    return _with_output(draw, call, (*rows, n))


def _fp8_gemm(draw):
    m, n, k = _sizes(draw, draw.choice([1, 16, 16, 16]))
    call = _fp8_operands(draw, draw.leading(m), n, k) | {"constant_weights": draw.chance(0.3)}
    if draw.chance(0.08):
        call |= {"b": draw.normal(n, k, dtype=draw.choice(HALVES)), "b_scale": None}
    return call


def _expect_fp8_gemm(call):
    exact, magnitude = _problem(fp8.Gemm, call).exact_and_magnitude()
    return _verifier(exact, bounds.FP8_RANDOM_DATA * magnitude)


def _fp8_grouped_gemm(draw):
    experts = _experts(draw)
    m, n, k = _sizes(draw, draw.choice([1, 16, 16, 16]), experts)
    rows, groups = _groups(draw, m, experts)
    call = _fp8_operands(draw, rows, n, k, (experts,))
    for name, values in groups.items():
        call[name] = torch.tensor(values, dtype=torch.int32, device=draw.device)
    if draw.chance(0.5):
        _poison_unused_rows(call)
    return call


def _expect_fp8_grouped_gemm(call):
    problem = _problem(fp8.Gemm, call)
    exact = call["out"].double()
    magnitude = torch.zeros_like(exact)
    for expert, rows in enumerate(_grouped_rows(call)):
        if exact[rows].numel():
            own = {n: call[n][expert] for n in ("b", "b_scale", "bias") if call[n] is not None}
            exact[rows], magnitude[rows] = replace(problem.rows(rows), **own).exact_and_magnitude()
    return _verifier(exact, bounds.FP8_RANDOM_DATA * magnitude)


def _fp8_plans(call, facts):
    names = ("a", "b", "a_scale", "b_scale", "bias", "out", "batch_invariant", "offsets", "counts")
    return _C.fp8_gemm_plans(facts, *map(call.get, names))


def _mx_gemm(draw):
    experts = _experts(draw) if draw.chance(0.4) else None
    m, n, k = _sizes(draw, 32, experts or 1)
    rows, groups = _groups(draw, m, experts) if experts else (draw.leading(m), {})
    problem = mx.MxGemm.random(
        rows,
        n,
        k,
        draw.device,
        a=draw.choice([torch.bfloat16] * 3 + [torch.float16, *mx.FORMATS]),
        b=draw.choice(["e2m1", *mx.FORMATS]),
        bias=draw.chance(0.4),
        acc=draw.chance(0.3),
        seed=draw.torch_seed,
        **groups,
    )
    call = dict(vars(problem))
    for name in "ab":
        if (scale := call[f"{name}_scale"]) is not None:
            if draw.chance(0.2):
                shift = torch.randint(-40, 41, (*scale.shape[:-1], 1), device=draw.device)
                scale = (scale + shift).to(torch.uint8)
            as_e8m0 = scale.view(torch.float8_e8m0fnu)
            call[f"{name}_scale"] = draw.choice([scale] * 6 + [as_e8m0] * 3 + [None])
            call[name] = call[name].view(torch.uint8) if draw.chance(0.2) else call[name]
    if groups and draw.chance(0.5):
        _poison_unused_rows(call)
    return _with_output(draw, call, problem.out_shape)


def _expect_mx_gemm(call):
    exact, magnitude = _problem(mx.MxGemm, call).truth(unused=0)
    if call["b"].dim() == 3:
        exact = torch.where(_unused_rows(call), call["out"].double(), exact)
    return _verifier(exact, bounds.FLOAT32_RANDOM_DATA * magnitude)


def _mx_plans(call, facts):
    return _C.mx_gemm_plans(facts, *vars(_problem(mx.MxGemm, call)).values(), call["out"], None)


def _gemm(draw):
    batch = draw.size("experts", 7) if draw.chance(0.3) else None
    m, n, k = _sizes(draw, draw.choice([1, 8, 8]), batch or 1)
    problem = Product.random(
        draw.leading(m) if batch is None else m,
        n,
        k,
        draw.device,
        batch=batch,
        dtype=draw.choice(HALVES),
        trans_b=draw.chance(0.5),
        acc=torch.float32 if draw.chance(0.4) else None,
        seed=draw.torch_seed,
    )
    return _with_output(draw, dict(vars(problem)), problem.out_shape)


def _expect_gemm(call):
    exact, magnitude = _problem(Product, call).truth()
    return _verifier(exact, bounds.FLOAT32_RANDOM_DATA * magnitude)


def _gemm_plans(call, facts):
    return _C.gemm_plans(facts, *vars(_problem(Product, call)).values(), call["out"])


def _moe(draw):
    format, dtype = draw.choice(["fp8", "fp8", "fp8", "e2m1", *mx.FORMATS]), draw.choice(HALVES)
    multiple = draw.choice([1, 16, 16]) if format == "fp8" else 32
    experts, topk = _experts(draw), draw.size("topk", 7)
    width = 700 if experts < 8 else 64
    hidden, inner = draw.size("n", width, multiple), draw.size("k", width, multiple)
    tokens = draw.leading(draw.size("m", 400 if experts < 8 else 4))
    call = {"x": draw.normal(*tokens, hidden, dtype=dtype), "format": format}
    for name, n, k in (("up", 2 * inner, hidden), ("down", hidden, inner)):
        w = draw.normal(experts, n, k) * draw.powers_of_two((experts, n, 1), -1, 1) / (k + 1) ** 0.5
        call[f"w_{name}"], call[f"w_{name}_scale"] = (
            reference.quantize_fp8(w, (128, 128))
            if format == "fp8"
            else reference.quantize_mx(w, format)
        )
        if draw.chance(0.4):
            call[f"{name}_bias"] = draw.normal(experts, n, dtype=draw.choice(FLOATS))
    if draw.chance(0.4):
        call |= {"activation": "gpt_oss", "swiglu_limit": draw.choice([1.5, 7.0])}
    weights = draw.normal(*tokens, topk, dtype=draw.choice(FLOATS))
    ids = draw.contents.choices(range(experts), k=weights.numel())
    call |= {"topk_ids": draw.indices(ids, experts, weights.shape), "topk_weights": weights}
    return call | {"out": draw.output(call["x"].shape, dtype)}


def _expect_moe(call):
    return _verifier(*moe_bounds.exact_and_error(**{n: v for n, v in call.items() if n != "out"}))


_OPERANDS = ("a", "b", "a_scale", "b_scale", "bias", "acc")

PRODUCTS = [
    Op("fp8_gemm", wk.fp8_gemm, _fp8_gemm, _expect_fp8_gemm, _OPERANDS, plans=_fp8_plans),
    Op(
        "fp8_grouped_gemm",
        wk.fp8_grouped_gemm,
        _fp8_grouped_gemm,
        _expect_fp8_grouped_gemm,
        _OPERANDS,
        plans=_fp8_plans,
    ),
    Op("mx_gemm", wk.mx_gemm, _mx_gemm, _expect_mx_gemm, _OPERANDS, plans=_mx_plans),
    Op("gemm", wk.gemm, _gemm, _expect_gemm, _OPERANDS, plans=_gemm_plans),
    Op("moe", wk.moe, _moe, _expect_moe, ("x", "topk_weights", "down_bias")),
]
