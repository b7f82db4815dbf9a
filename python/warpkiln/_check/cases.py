"""Small seeded problems for each op. Inputs and exact results are made once, on the CPU."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

import warpkiln as wk
from warpkiln import reference
from warpkiln._check import bounds, mamba_bounds, moe_bounds

Call = dict[str, Any]
_BF16, _FP16, _FP32 = torch.bfloat16, torch.float16, torch.float32
_FORMATS = ("e2m1", "e4m3", "e5m2")
# Partial tiles in each dimension, and enough of K to split it and to wrap a ring of stages.
_SHAPES = [(1, 200, 2432), (13, 1000, 384), (75, 328, 1184), (523, 776, 640)]


@dataclass(frozen=True)
class Case:
    label: str
    op: str
    call: Call
    # Raises unless the result, and the arguments as the op left them, are right.
    verify: Callable[[Any, Call], None]
    verifies_on_cpu: bool = True

    def run(self, device: str, kernel: str | None) -> None:
        call = {name: _moved(value, device) for name, value in self.call.items()}
        result = getattr(wk, self.op)(**call, **({"kernel": kernel} if kernel else {}))
        place = "cpu" if self.verifies_on_cpu else device
        self.verify(_moved(result, place), {name: _moved(v, place) for name, v in call.items()})


def _moved(value: Any, device: str) -> Any:
    """A copy with the same strides, since kernels choose their paths by them."""
    if isinstance(value, tuple):
        return tuple(_moved(item, device) for item in value)
    if not isinstance(value, Tensor):
        return value
    whole = value.as_strided((value.untyped_storage().nbytes() // value.itemsize,), (1,), 0)
    copy = whole.view(torch.uint8).to(device, copy=True).view(value.dtype)
    return copy.as_strided(value.shape, value.stride(), value.storage_offset())


def _random(*shape: int, dtype: torch.dtype = _FP32) -> Tensor:
    """Magnitudes vary from block to block, since equal scales would hide a wrong index."""
    spread = torch.randn(*shape[:-1], -(-shape[-1] // 32)).clamp(-2, 2).exp2()
    return (torch.randn(shape) * spread.repeat_interleave(32, -1)[..., : shape[-1]] / 4).to(dtype)


def _magnitudes(values: Tensor) -> Tensor:
    if values.itemsize > 1:
        return values.abs()
    signless = 0x77 if values.dtype == torch.uint8 else 0x7F  # Two e2m1 values, or one of FP8.
    return (values.view(torch.uint8) & signless).view(values.dtype)


def _product(op: str, label: str, share: float, **call: Any) -> Case:
    terms = {n: _magnitudes(call[n]) for n in ("a", "b", "bias", "acc") if call.get(n) is not None}
    exact, magnitude = (
        getattr(reference, op)(**call | changes | {"out_dtype": torch.float64})
        for changes in ({}, terms)
    )
    return Case(label, op, call, lambda y, _: bounds.assert_rounded(y, exact, share * magnitude))


def _groups() -> Iterator[tuple[tuple[int, ...], Call]]:
    """The rows of `a`, and how four experts share them."""
    yield (300,), {"offsets": torch.tensor([3, 3, 170, 290], dtype=torch.int32)}
    yield (4, 40), {"counts": torch.tensor([1, 0, 33, 40], dtype=torch.int32)}


def _fp8_products(op: str) -> Iterator[Case]:
    dense: list[tuple[tuple[int, ...], int, int, Call]] = [((m,), n, k, {}) for m, n, k in _SHAPES]
    grouped = [(rows, 200, 384, groups) for rows, groups in _groups()]
    for rows, n, k, groups in dense if op == "fp8_gemm" else grouped:
        experts = (4,) * len(groups)
        for a_dtype, b_rows, bias in ((None, 128, False), (_BF16, 128, True), (None, 1, True)):
            x = _random(*rows, k)
            a, a_scale = (x.to(a_dtype), None) if a_dtype else reference.quantize_fp8(x)
            b, b_scale = reference.quantize_fp8(_random(*experts, n, k), (b_rows, 128))
            yield _product(
                op,
                f"{rows} x {n} x {k}, {a.dtype}, blocks of {b_rows} rows",
                bounds.FP8_RANDOM_DATA,
                **{"a": a, "b": b, "a_scale": a_scale, "b_scale": b_scale, **groups},
                bias=_random(*experts, n, dtype=_BF16) if bias else None,
            )


def _mx_products(op: str) -> Iterator[Case]:
    problems: list[tuple[tuple[int, ...], int, int, Call]] = [
        ((m,), n, k, {}) for m, n, k in _SHAPES
    ]
    problems += [(rows, 200, 384, groups) for rows, groups in _groups()]
    kinds: list[Any] = [_BF16, _FP16, *_FORMATS]
    for i, (rows, n, k, groups) in enumerate(problems):
        experts = (4,) * len(groups)
        for j, kind in enumerate(kinds):
            x, b_format = _random(*rows, k), _FORMATS[(i + j) % 3]
            a, a_scale = reference.quantize_mx(x, kind) if kind in _FORMATS else (x.to(kind), None)
            b, b_scale = reference.quantize_mx(_random(*experts, n, k), b_format)
            extras = {"bias": _random(*experts, n), "acc": _random(*rows, n), "out_dtype": _FP32}
            yield _product(
                op,
                f"{rows} x {n} x {k}, {kind} by {b_format}",
                bounds.FLOAT32_RANDOM_DATA,
                **{"a": a, "b": b, "a_scale": a_scale, "b_scale": b_scale, "b_format": b_format},
                **groups | (extras if (i + j) % 2 else {}),
                a_format=kind if kind in _FORMATS else None,
            )


def _half_products(op: str) -> Iterator[Case]:
    for batch, (m, n, k) in [*(((), shape) for shape in _SHAPES), ((3,), (35, 51, 77))]:
        for i, (dtype, trans_b) in enumerate((d, t) for d in (_FP16, _BF16) for t in (False, True)):
            yield _product(
                op,
                f"{(*batch, m)} x {n} x {k}, {dtype}, trans_b={trans_b}",
                bounds.FLOAT32_RANDOM_DATA,
                a=_random(*batch, m, k, dtype=dtype),
                b=_random(*batch, *((n, k) if trans_b else (k, n)), dtype=dtype),
                trans_b=trans_b,
                acc=_random(*batch, m, n, dtype=dtype) if (i + n // 8) % 3 == 0 else None,
            )


def _expert_layers(op: str) -> Iterator[Case]:
    def case(format: str, activation: str) -> Case:
        call: Call = {"x": torch.randn(37, 320).bfloat16(), "topk_weights": torch.rand(37, 3)}
        call |= {"topk_ids": torch.randint(-1, 5, (37, 3)), "format": format}
        call["activation"] = activation
        for name, (n, k) in (("w_up", (192, 320)), ("w_down", (320, 96))):
            w = torch.randn(5, n, k) * (1 + torch.rand(5, 1, 1)) / k**0.5
            call[name], call[f"{name}_scale"] = (
                reference.quantize_fp8(w, (128, 128))
                if format == "fp8"
                else reference.quantize_mx(w, format)
            )
        return Case(format, op, call, moe_bounds.assert_expert_layer, verifies_on_cpu=False)

    yield from (case("fp8", "silu"), case("e2m1", "gpt_oss"), case("e4m3", "silu"))


def _conversions(op: str) -> Iterator[Case]:
    def case(label: str, **call: Any) -> Case:
        expected = getattr(reference, op)(**call)

        def verify(result: Any, _: Call) -> None:
            pairs = zip(result, expected, strict=True) if "x" in call else [(result, expected)]
            for got, want in pairs:
                bounds.assert_within(got, want.double(), torch.tensor(0))

        return Case(label, op, call, verify)

    kinds: list[Any] = [*_FORMATS] if op.endswith("mx") else [(1, 128), (128, 128)]
    for kind in kinds:
        for dtype, width in ((_BF16, 1024), (_FP16, 352), (_FP32, 352)):
            x, label = _random(133, width, dtype=dtype), f"{kind}, {dtype}"
            if op.startswith("quantize"):
                yield case(label, x=x, **{"format" if op.endswith("mx") else "block": kind})
            elif op.endswith("mx"):
                data, scale = reference.quantize_mx(x, kind)
                yield case(label, data=data, scale=scale, format=kind, dtype=dtype)
            else:
                q, scale = reference.quantize_fp8(x, kind)
                yield case(label, q=q, scale=scale, block=kind, dtype=dtype)


def _state_updates(op: str) -> Iterator[Case]:
    def case(lead: tuple[int, ...], heads: int, dim: int, dstate: int, dtype: torch.dtype) -> Case:
        own = dim if heads == 1 else 1  # Mamba-1 has rates for each channel.
        call: Call = {n: _random(*lead, heads, dim, dtype=_BF16) for n in ("x", "z")}
        call |= {n: _random(*lead, max(heads // 2, 1), dstate, dtype=_BF16) for n in ("B", "C")}
        call |= {n: _random(heads, own).expand(heads, dim) for n in ("D", "dt_bias")}
        call |= {
            "dt": _random(*lead, heads, own, dtype=_BF16).expand(*lead, heads, dim),
            "A": (-0.1 - torch.rand(heads, own, dstate if own > 1 else 1)).expand(-1, dim, dstate),
            "state": _random(5, heads, dim, dstate, dtype=dtype),
            "state_batch_indices": torch.tensor([3, -1, 0]),
            "dt_softplus": True,
            "out": torch.zeros(*lead, heads, dim),
        }
        if dtype == torch.int16:
            call["state"] = torch.randint(-32767, 32768, call["state"].shape, dtype=dtype)
            call["state_scale"] = (torch.rand(5, heads, dim) + 0.5) / 16384
        exact = mamba_bounds.exact(call)
        allowed = mamba_bounds.bounds(call, exact)

        def verify(y: Tensor, after: Call) -> None:
            bounds.assert_within(y, exact["out"], allowed["out"])
            state = mamba_bounds.decoded(after, "state")
            bounds.assert_within(state, exact["state"], allowed["state"])

        return Case(f"{lead} x {(heads, dim, dstate)}, {dtype}", op, call, verify)

    for dtype in (_FP32, _BF16, _FP16, torch.int16):
        for lead in ((3,), (3, 4)):
            for shape in ((4, 48, 64), (4, 64, 128), (1, 200, 16)):
                yield case(lead, *shape, dtype)


def _convolutions(op: str) -> Iterator[Case]:
    def case(dtype: torch.dtype, tokens: tuple[int, ...]) -> Case:
        shapes = {"x": (3, 200, *tokens), "conv_state": (3, 200, 3), "weight": (200, 4)}
        call: Call = {name: _random(*shape, dtype=dtype) for name, shape in shapes.items()}
        call |= {"bias": _random(200, dtype=dtype), "activation": "silu"}
        exact, error, state = mamba_bounds.convolution(call)

        def verify(y: Tensor, after: Call) -> None:
            bounds.assert_within(y, exact, error)
            bounds.assert_within(after["conv_state"], state.double(), torch.tensor(0))

        return Case(f"{shapes['x']}, {dtype}", op, call, verify)

    return (case(dtype, tokens) for dtype in (_BF16, _FP16, _FP32) for tokens in ((), (5,)))


_MAKERS = {
    "fp8_gemm": _fp8_products,
    "fp8_grouped_gemm": _fp8_products,
    "mx_gemm": _mx_products,
    "gemm": _half_products,
    "moe": _expert_layers,
    "quantize_fp8": _conversions,
    "dequantize_fp8": _conversions,
    "quantize_mx": _conversions,
    "dequantize_mx": _conversions,
    "selective_state_update": _state_updates,
    "causal_conv1d_update": _convolutions,
}


@functools.lru_cache(maxsize=1)
def cases_of(op: str) -> list[Case]:
    torch.manual_seed(0)
    return list(_MAKERS[op](op))
