"""Calls of any product whose sums are exact in float32, so that only the epilogue rounds."""

import torch

import warpkiln as wk
from tests.support.tensors import bits, guarded
from warpkiln import _C, reference
from warpkiln._check import bounds
from warpkiln._check.description import by_position
from warpkiln.reference._product import GATED, result_columns

ACTIVATIONS = [None, "relu2", *GATED]
DENSE = ["fp8_gemm", "mx_gemm", "gemm"]
E4M3 = torch.float8_e4m3fn


def make(op, rows, n, k, device, *, a_dtype=None, by_row=False, whole=False, **groups):
    """Small integers under scales that are powers of two, and differ from block to block."""
    generator = torch.Generator(device).manual_seed(n + k)
    experts = tuple(len(sizes) for sizes in groups.values())
    call = {name: torch.tensor(sizes, device=device).int() for name, sizes in groups.items()}

    def integers(low, high, *shape):
        return torch.randint(low, high + 1, shape, generator=generator, device=device).float()

    a, b = integers(-2, 2, *rows, k), integers(-2, 2, *experts, n, k)
    if op == "gemm":
        dtype = a_dtype or torch.bfloat16
        return {"a": a.to(dtype), "b": (b / 16).to(dtype), "trans_b": True}
    if op == "mx_gemm":
        codes, scale = reference.quantize_mx(b, "e2m1")
        scale = (scale + integers(-5, -3, *scale.shape)).to(torch.uint8)
        call |= {"b": codes, "b_scale": scale, "b_format": "e2m1"}
        return call | {"a": a.to(a_dtype or torch.bfloat16), "a_scale": None}
    blocks, by_row = (1, True) if whole else (-(-k // 128), by_row)
    b_scale = integers(-5, -2, *experts, n if by_row else -(-n // 128), blocks).exp2()
    call |= {"b": b.to(E4M3), "b_scale": b_scale}
    if a_dtype:
        a[..., ::128] = 3.5  # Each block's scale is then a power of two.
        return call | {"a": a.to(a_dtype), "a_scale": None}
    return call | {"a": a.to(E4M3), "a_scale": integers(-1, 1, *rows, blocks).exp2()}


def weight_shape(call):
    return (call["b"] if call.get("trans_b", True) else call["b"].mT).shape[:-1]


def out_shape(call):
    return (*call["a"].shape[:-1], result_columns(weight_shape(call)[-1], call.get("activation")))


def dressed(call, activation, bias=None, acc=None):
    """`bias` and `acc` are dtypes."""
    call, device = call | {"activation": activation}, call["a"].device
    shape = weight_shape(call)[-1:] if "trans_b" in call else weight_shape(call)
    if bias:
        call["bias"] = (torch.randint(-16, 17, shape, device=device) / 8).to(bias)
    if acc:
        call["acc"] = (4 * torch.randn(out_shape(call), device=device)).to(acc)
    return call


def plans(op, call, facts=None):
    """The cost of each plan, by its label."""
    out = call["a"].new_empty(out_shape(call), dtype=torch.bfloat16)
    arguments = by_position(op, {"out": out, **call}, batch_invariant=False)
    return dict(getattr(_C, f"{op}_plans")(facts or _C.device_facts(0), *arguments))


def truth(op, call):
    """The exact result, which is NaN in the rows of no group, and the error that may be added."""

    def exactly(call):
        if "offsets" not in call and "counts" not in call:
            return getattr(reference, op)(**call, out_dtype=torch.float64)
        out = call["a"].new_full(out_shape(call), torch.nan, dtype=torch.float64)
        return getattr(reference, op)(**call, out=out)

    exact, activated = exactly(call), exactly(call | {"acc": None})
    # A sigmoid's exponent is rounded, which counts where it is large and the result is tiny.
    return exact, 2**-20 * (activated.abs() + exact.abs() + 1)


def check(op, call, expected=None, *, out_dtype=torch.bfloat16, layout="contiguous", **options):
    exact, error = expected or truth(op, call)
    out = guarded(out_shape(call), out_dtype, call["a"].device, layout)
    getattr(wk, op)(**call, out=out.tensor, **options)
    bounds.assert_result(out.tensor, exact, error)
    assert (bits(out.tensor)[exact.isnan()] == -1).all(), "a row in no group was written"
    out.assert_bands_intact()
    return out.tensor
