"""The block-scaled FP8 matrix products, dense and grouped."""

import torch
from torch import Tensor

from warpkiln import _C, reference
from warpkiln.ops._dispatch import define_op
from warpkiln.ops._product import product_output


def _on_cpu(
    a: Tensor,
    b: Tensor,
    a_scale: Tensor | None,
    b_scale: Tensor | None,
    bias: Tensor | None,
    out: Tensor,
    batch_invariant: bool,
    kernel: str | None,
    offsets: Tensor | None = None,
    counts: Tensor | None = None,
) -> None:
    if b.dim() == 2:
        out.copy_(
            reference.fp8_gemm(
                a,
                b,
                a_scale,
                b_scale,
                bias=bias,
                out_dtype=out.dtype,
                batch_invariant=batch_invariant,
            )
        )
    else:
        assert b_scale is not None
        reference.fp8_grouped_gemm(
            a,
            b,
            a_scale,
            b_scale,
            offsets=offsets,
            counts=counts,
            bias=bias,
            out=out,
            batch_invariant=batch_invariant,
        )


_ARGUMENTS = (
    "Tensor a, Tensor b, Tensor? a_scale, Tensor? b_scale, Tensor? bias, Tensor(a!) out,"
    " bool batch_invariant, str? kernel"
)
_dense = define_op(
    f"fp8_gemm({_ARGUMENTS}, bool constant_weights=False) -> ()",
    _C.fp8_gemm,
    lambda *args: _on_cpu(*args[:-1]),
)
_grouped = define_op(
    f"fp8_grouped_gemm({_ARGUMENTS}, Tensor? offsets, Tensor? counts) -> ()",
    _C.fp8_grouped_gemm,
    _on_cpu,
)


def fp8_gemm(
    a: Tensor,
    b: Tensor,
    a_scale: Tensor | None,
    b_scale: Tensor | None,
    *,
    bias: Tensor | None = None,
    out: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    batch_invariant: bool = False,
    kernel: str | None = None,
    constant_weights: bool = False,
) -> Tensor:
    """Return `(a * a_scale) @ (b * b_scale).T + bias`.

    Args:
        a: `(..., K)` in e4m3, or in bfloat16 or float16 to be quantised as `quantize_fp8` would.
        b: `(N, K)`, likewise. A 16-bit `b` is quantised in blocks of 128 x 128 on every call.
        a_scale: `(..., ⌈K/128⌉)` in float32, bfloat16 or e8m0; None for a 16-bit `a`.
        b_scale: `(⌈N/128⌉, ⌈K/128⌉)` or `(N, ⌈K/128⌉)`; None for a 16-bit `b`.
        bias: `(N,)` in bfloat16, float16 or float32.
        out: `(..., N)`, to write into. It must not overlap an input.
        out_dtype: bfloat16, float16 or float32. The default is float16 for a float16 `a`, and
            bfloat16 otherwise.
        batch_invariant: Make a row's bits independent of the other rows of the call.
        kernel: One of `kernels("fp8_gemm")`, in place of the planner's choice.
        constant_weights: Promise that no kernel that may still be running writes `b`. Its first
            loads then overlap the previous kernel.
    """
    out = product_output(a, b, out, out_dtype, False)
    _dense(a, b, a_scale, b_scale, bias, out, batch_invariant, kernel, constant_weights)
    return out


def fp8_grouped_gemm(
    a: Tensor,
    b: Tensor,
    a_scale: Tensor | None,
    b_scale: Tensor,
    *,
    offsets: Tensor | None = None,
    counts: Tensor | None = None,
    bias: Tensor | None = None,
    out: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    batch_invariant: bool = False,
    kernel: str | None = None,
) -> Tensor:
    """Multiply each group of rows of `a` by its own expert, as `fp8_gemm` would.

    `b` is `(E, N, K)` in e4m3; `b_scale` and `bias` gain a leading E too. Give one of these, as
    int32 `(E,)` on the device of `a`. Values out of range are clamped.

    Args:
        offsets: Each group's end row, for an `a` of `(T, K)` with no padding between groups.
        counts: How many rows of each group are used, for an `a` of `(E, max_m, K)`.

    Rows in no group stay untouched in `out`, and are zero in a result that is allocated here.
    """
    out = product_output(a, b, out, out_dtype, True)
    _grouped(a, b, a_scale, b_scale, bias, out, batch_invariant, kernel, offsets, counts)
    return out
