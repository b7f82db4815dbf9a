"""The 16-bit matrix product."""

from typing import Any

import torch
from torch import Tensor

from warpkiln import _C, reference
from warpkiln.ops._dispatch import define_op, require_tensor
from warpkiln.ops._product import product_output


def _on_cpu(
    a: Tensor, b: Tensor, trans_b: bool, acc: Tensor | None, out: Tensor, kernel: str | None
) -> None:
    out.copy_(reference.gemm(a, b, trans_b=trans_b, acc=acc, out_dtype=out.dtype))


def _through_dense_copies(
    a: Tensor, b: Tensor, trans_b: bool, acc: Tensor | None, out: Tensor, kernel: str | None
) -> None:
    """Our copy kernel cannot run on Iluvatar's GPUs, so torch makes what cuinfer needs."""
    with torch.no_grad():
        result = out.new_zeros(out.shape) if acc is None else out.new_empty(out.shape).copy_(acc)
        if a.shape[-1]:
            is_dense = b.is_contiguous() or b.mT.is_contiguous()
            _C.gemm(
                a.contiguous(), b if is_dense else b.contiguous(), trans_b, result, result, kernel
            )
        out.copy_(result)


def _binding(*args: Any) -> bool:
    try:
        return _C.gemm(*args)
    except _C.CuinferLayoutError:
        _through_dense_copies(*args)
        return True


_gemm = define_op(
    "gemm(Tensor a, Tensor b, bool trans_b, Tensor? acc, Tensor(a!) out, str? kernel) -> ()",
    _binding,
    _on_cpu,
)


def gemm(
    a: Tensor,
    b: Tensor,
    *,
    trans_b: bool = False,
    acc: Tensor | None = None,
    out: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    kernel: str | None = None,
) -> Tensor:
    """Return `a @ b + acc`, summed in float32 and rounded once.

    Args:
        a: `(..., K)` in float16 or bfloat16; `(B, M, K)` if `b` is a batch.
        b: `(K, N)`, or a batch `(B, K, N)`, with the dtype of `a`.
        trans_b: `b` is `(N, K)` or `(B, N, K)` instead, as a linear layer's weight is.
        acc: `(..., N)` in bfloat16, float16 or float32. It may be `out`, or an expanded bias.
        out: `(..., N)`, to write into. It must not overlap `a` or `b`.
        out_dtype: bfloat16, float16 or float32. The default is the dtype of `a`.
        kernel: One of `kernels("gemm")`, in place of the planner's choice.
    """
    require_tensor("b", b)
    out = product_output(a, b if trans_b or b.dim() < 2 else b.mT, out, out_dtype, False)
    _gemm(a, b, trans_b, acc, out, kernel)
    return out
