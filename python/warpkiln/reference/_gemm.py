"""The 16-bit matrix product."""

import torch
from torch import Tensor

from warpkiln.reference._product import product


def gemm(
    a: Tensor,
    b: Tensor,
    *,
    trans_b: bool = False,
    bias: Tensor | None = None,
    activation: str | None = None,
    acc: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    batch_invariant: bool = False,
) -> Tensor:
    weights = (b if trans_b else b.mT).double()
    y = product(a.double(), weights, bias, activation, acc, batch_invariant)
    return y.to(out_dtype or a.dtype)
