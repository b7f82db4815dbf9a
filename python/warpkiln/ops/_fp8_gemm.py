"""The FP8 matrix products, dense and grouped."""

import torch
from torch import Tensor

from warpkiln import _C, reference
from warpkiln.ops._product import define_product, product_output

_FIRST = (
    "Tensor a, Tensor b, Tensor? a_scale, Tensor? b_scale, Tensor? bias, Tensor(a!) out,"
    " bool batch_invariant, str? kernel"
)
_LAST = "bool constant_weights=False, str? activation=None, Tensor? acc=None"
_dense = define_product("fp8_gemm", f"{_FIRST}, {_LAST}", _C.fp8_gemm, reference.fp8_gemm)
_grouped = define_product(
    "fp8_grouped_gemm",
    f"{_FIRST}, Tensor? offsets, Tensor? counts, {_LAST},"
    " Tensor? row_experts=None, int alignment=1",
    _C.fp8_grouped_gemm,
    reference.fp8_grouped_gemm,
)


def fp8_gemm(
    a: Tensor,
    b: Tensor,
    a_scale: Tensor | None,
    b_scale: Tensor | None,
    *,
    bias: Tensor | None = None,
    activation: str | None = None,
    acc: Tensor | None = None,
    out: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    batch_invariant: bool = False,
    kernel: str | None = None,
    constant_weights: bool = False,
) -> Tensor:
    """Return `activation((a * a_scale) @ (b * b_scale).T + bias) + acc`.

    Args:
        a: `(..., K)` in e4m3, or in bfloat16 or float16 to be quantised as `quantize_fp8` would.
            That is by row if `b` has one scale a row, `a` has more than 64 rows and
            `batch_invariant` is off, and otherwise in blocks of 1 x 128.
        b: `(N, K)`, likewise. A 16-bit `b` is quantised in blocks of 128 x 128 on every call.
        a_scale: `(..., ⌈K/128⌉)`, `(..., 1)` or one value, in float32, bfloat16 or e8m0. A 16-bit
            `a` takes None, or one stored scale of shape `()` or `(1,)` to be quantised with.
        b_scale: `(⌈N/128⌉, ⌈K/128⌉)`, `(N, ⌈K/128⌉)`, `(N, 1)` or one value; None for a 16-bit `b`.
        bias: `(N,)` in bfloat16, float16 or float32.
        activation: "silu" or "gelu_tanh", for `f(gate) * up` with the gate rows of `b` first;
            "gpt_oss", whose gate and up rows alternate; or "relu2". The first three halve the N
            of `acc` and of the result.
        acc: `(..., N)` in bfloat16, float16 or float32. It may be `out`.
        out: `(..., N)`, to write into. It must not overlap an input.
        out_dtype: bfloat16, float16 or float32. The default is float16 for a float16 `a`, and
            bfloat16 otherwise.
        batch_invariant: Make a row's bits independent of the other rows of the call.
        kernel: One of `kernels("fp8_gemm")`, in place of the planner's choice.
        constant_weights: Promise that no kernel that may still be running writes `b`. Its first
            loads then overlap the previous kernel.
    """
    out = product_output(a, b, out, out_dtype, activation, False)
    _dense(
        a,
        b,
        a_scale,
        b_scale,
        bias,
        out,
        batch_invariant,
        kernel,
        constant_weights,
        activation,
        acc,
    )
    return out


def fp8_grouped_gemm(
    a: Tensor,
    b: Tensor,
    a_scale: Tensor | None,
    b_scale: Tensor,
    *,
    offsets: Tensor | None = None,
    counts: Tensor | None = None,
    row_experts: Tensor | None = None,
    alignment: int = 1,
    bias: Tensor | None = None,
    activation: str | None = None,
    acc: Tensor | None = None,
    out: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    batch_invariant: bool = False,
    kernel: str | None = None,
    constant_weights: bool = False,
) -> Tensor:
    """Multiply each group of rows of `a` by its own expert, as `fp8_gemm` would.

    `b` is `(E, N, K)` in e4m3; `b_scale` and `bias` gain a leading E too. `b_scale` may also be
    `(E,)` or one value. A 16-bit `a` with no scale is always quantised in blocks. Give one of
    these three tensors, as int32 on the device of `a`. The first two are `(E,)`, and are clamped.

    Args:
        offsets: Each group's end row, for an `a` of `(T, K)`.
        counts: How many rows of each group are used, for an `a` of `(E, max_m, K)`.
        row_experts: Each row's expert, for an `a` of `(T, K)`. A value out of range marks padding.
        alignment: With `offsets`, each group starts at the next multiple of this, after padding.

    Padding becomes zero. Other rows in no group stay untouched in `out`, and are zero in a result
    that is allocated here.
    """
    out = product_output(a, b, out, out_dtype, activation, row_experts is None)
    options = (constant_weights, activation, acc, row_experts, alignment)
    _grouped(a, b, a_scale, b_scale, bias, out, batch_invariant, kernel, offsets, counts, *options)
    return out
