"""The 16-bit matrix product."""

import torch
from torch import Tensor


def gemm(
    a: Tensor,
    b: Tensor,
    *,
    trans_b: bool = False,
    acc: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
) -> Tensor:
    y = a.double() @ (b.mT if trans_b else b).double()
    return (y if acc is None else y + acc.double()).to(out_dtype or a.dtype)
