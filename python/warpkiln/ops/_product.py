"""What the matrix products share."""

import torch
from torch import Tensor

from warpkiln.ops._dispatch import require_float_dtype, require_tensor


def product_output(
    a: Tensor, b: Tensor, out: Tensor | None, out_dtype: torch.dtype | None, zeroed: bool
) -> Tensor:
    """`out`, or a new tensor for `a @ b.T`. A grouped product needs a new one `zeroed`."""
    require_tensor("a", a)
    if out_dtype is not None:
        require_float_dtype("out_dtype", out_dtype)
    if out is None:
        require_tensor("b", b)
        dtype = out_dtype or (torch.float16 if a.dtype == torch.float16 else torch.bfloat16)
        shape = (*a.shape[:-1], *b.shape[-2:-1])
        return a.new_zeros(shape, dtype=dtype) if zeroed else a.new_empty(shape, dtype=dtype)
    if out_dtype is not None and isinstance(out, Tensor) and out.dtype != out_dtype:
        raise TypeError(f"out has dtype {out.dtype}, expected out_dtype = {out_dtype}")
    return out
