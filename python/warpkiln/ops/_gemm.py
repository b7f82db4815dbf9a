"""The 16-bit matrix product."""

from typing import Any

import torch
from torch import Tensor

from warpkiln import _C, reference
from warpkiln.ops._dispatch import require_tensor
from warpkiln.ops._product import define_product, product_output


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
        _through_dense_copies(*args[:6])  # It has refused the other options.
        return True


_gemm = define_product(
    "gemm",
    "Tensor a, Tensor b, bool trans_b, Tensor? acc, Tensor(a!) out, str? kernel,"
    " bool constant_weights=False, str? activation=None, bool batch_invariant=False,"
    " Tensor? bias=None",
    _binding,
    reference.gemm,
)


def gemm(
    a: Tensor,
    b: Tensor,
    *,
    trans_b: bool = False,
    bias: Tensor | None = None,
    activation: str | None = None,
    acc: Tensor | None = None,
    out: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    batch_invariant: bool = False,
    constant_weights: bool = False,
    kernel: str | None = None,
) -> Tensor:
    """Return `activation(a @ b + bias) + acc`, summed in float32 and rounded once.

    Args:
        a: `(..., K)` in float16 or bfloat16; `(B, M, K)` if `b` is a batch.
        b: `(K, N)`, or a batch `(B, K, N)`, with the dtype of `a`.
        trans_b: `b` is `(N, K)` or `(B, N, K)` instead, as a linear layer's weight is.
        bias: `(N,)` in bfloat16, float16 or float32.
        activation: "silu" or "gelu_tanh", for `f(gate) * up` with the gate rows of `b` first;
            "gpt_oss", whose gate and up rows alternate; or "relu2". The first three halve the N
            of `acc` and of the result.
        acc: `(..., N)` in bfloat16, float16 or float32. It may be `out`.
        out: `(..., N)`, to write into. It must not overlap `a` or `b`.
        out_dtype: bfloat16, float16 or float32. The default is the dtype of `a`.
        batch_invariant: Make a row's bits independent of the other rows of the call.
        constant_weights: Promise that no kernel that may still be running writes `b`.
        kernel: One of `kernels("gemm")`, in place of the planner's choice.
    """
    require_tensor("b", b)
    out = product_output(
        a, b if trans_b or b.dim() < 2 else b.mT, out, out_dtype, activation, False
    )
    _gemm(a, b, trans_b, acc, out, kernel, constant_weights, activation, batch_invariant, bias)
    return out
