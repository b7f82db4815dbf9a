"""The block-scaled FP8 matrix product."""

import torch
from torch import Tensor

from warpkiln import _C, reference
from warpkiln.ops._dispatch import define_op, require_float_dtype, require_tensor


def _on_cpu(
    a: Tensor,
    b: Tensor,
    a_scale: Tensor | None,
    b_scale: Tensor | None,
    bias: Tensor | None,
    out: Tensor,
    batch_invariant: bool,
    kernel: str | None,
) -> None:
    if kernel is not None:
        raise ValueError(f"kernel {kernel!r} cannot serve this call: a is on cpu, expected a GPU")
    out.copy_(
        reference.fp8_gemm(
            a, b, a_scale, b_scale, bias=bias, out_dtype=out.dtype, batch_invariant=batch_invariant
        )
    )


_fp8_gemm = define_op(
    "fp8_gemm(Tensor a, Tensor b, Tensor? a_scale, Tensor? b_scale, Tensor? bias, Tensor(a!) out,"
    " bool batch_invariant, str? kernel) -> ()",
    _C.fp8_gemm,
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
    """
    require_tensor("a", a)
    if out_dtype is not None:
        require_float_dtype("out_dtype", out_dtype)
    if out is None:
        require_tensor("b", b)
        dtype = out_dtype or (torch.float16 if a.dtype == torch.float16 else torch.bfloat16)
        out = a.new_empty((*a.shape[:-1], *b.shape[:1]), dtype=dtype)
    elif out_dtype is not None and isinstance(out, Tensor) and out.dtype != out_dtype:
        raise TypeError(f"out has dtype {out.dtype}, expected out_dtype = {out_dtype}")
    _fp8_gemm(a, b, a_scale, b_scale, bias, out, batch_invariant, kernel)
    return out
