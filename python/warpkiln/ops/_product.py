"""What the matrix products share."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from warpkiln.ops._dispatch import define_op, require_float_dtype, require_tensor
from warpkiln.reference._product import default_dtype, result_columns


def define_product(
    name: str, arguments: str, binding: Callable[..., bool], reference: Callable[..., Tensor]
) -> Callable[..., None]:
    """Register a product. `reference` serves CPU tensors, and takes the arguments by name."""
    names = [argument.split()[1].partition("=")[0] for argument in arguments.split(",")]

    def on_cpu(*args: Any) -> None:
        keywords = dict(zip(names, args, strict=True))
        del keywords["kernel"], keywords["constant_weights"]
        if "offsets" in keywords:  # It leaves the rows in no group as they are.
            reference(**keywords)
        else:
            out = keywords.pop("out")
            out.copy_(reference(**keywords, out_dtype=out.dtype))

    return define_op(f"{name}({arguments}) -> ()", binding, on_cpu)


def product_output(
    a: Tensor,
    b: Tensor,
    out: Tensor | None,
    out_dtype: torch.dtype | None,
    activation: str | None,
    zeroed: bool,
) -> Tensor:
    """`out`, or a new tensor for `a @ b.T`. A grouped product needs a new one `zeroed`."""
    require_tensor("a", a)
    if out_dtype is not None:
        require_float_dtype("out_dtype", out_dtype)
    if out is None:
        require_tensor("b", b)
        dtype = out_dtype or default_dtype(a)
        shape = (*a.shape[:-1], *[result_columns(n, activation) for n in b.shape[-2:-1]])
        return a.new_zeros(shape, dtype=dtype) if zeroed else a.new_empty(shape, dtype=dtype)
    if out_dtype is not None and isinstance(out, Tensor) and out.dtype != out_dtype:
        raise TypeError(f"out has dtype {out.dtype}, expected out_dtype = {out_dtype}")
    return out
