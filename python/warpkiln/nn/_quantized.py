"""What the layers with quantised weights share."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from warpkiln._weight import QuantizedWeight
from warpkiln.nn._stored import Stored, apply_without_casts
from warpkiln.ops._dispatch import require_tensor


def require_linear(layer: torch.nn.Linear) -> None:
    if not isinstance(layer, torch.nn.Linear):
        raise TypeError(f"layer is a {type(layer).__name__}, expected a torch.nn.Linear")
    if layer.weight.dtype not in (torch.bfloat16, torch.float16, torch.float32):
        raise TypeError(
            f"layer.weight has dtype {layer.weight.dtype}, expected bfloat16, float16 or float32"
        )


class QuantizedLinear(torch.nn.Module):
    """Its parameters are a bias, and codes and scales that keep their dtypes."""

    in_features: int
    out_features: int
    bias: Tensor | None
    _stored: Stored

    def extra_repr(self) -> str:
        return (
            f"in_features={self.in_features}, out_features={self.out_features},"
            f" bias={self.bias is not None}"
        )

    def _check_input(self, x: Tensor) -> None:
        require_tensor("x", x)
        if x.shape[-1:] != (self.in_features,):
            raise ValueError(f"x has shape {tuple(x.shape)}, expected (..., {self.in_features})")

    def _take_weights(self, layer: torch.nn.Linear, weight: QuantizedWeight | None = None) -> None:
        """`weight` is that of `layer`, if it has been quantised already."""
        weight = weight or self._stored.format.quantize(layer.weight.detach())
        bias = None if layer.bias is None else layer.bias.detach().clone()
        for name, value in zip([*self._stored.names, "bias"], [*weight.tensors, bias], strict=True):
            parameter = None if value is None else torch.nn.Parameter(value, requires_grad=False)
            self.register_parameter(name, parameter)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        return apply_without_casts(self, [self._stored], fn, recurse)
