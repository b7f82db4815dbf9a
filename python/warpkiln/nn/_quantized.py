"""What the layers with quantised weights share."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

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

    def extra_repr(self) -> str:
        return (
            f"in_features={self.in_features}, out_features={self.out_features},"
            f" bias={self.bias is not None}"
        )

    def _check_input(self, x: Tensor) -> None:
        require_tensor("x", x)
        if x.shape[-1:] != (self.in_features,):
            raise ValueError(f"x has shape {tuple(x.shape)}, expected (..., {self.in_features})")

    def _take_parameters(self, quantized: dict[str, Tensor], bias: Tensor | None) -> None:
        values = {**quantized, "bias": None if bias is None else bias.detach().clone()}
        for name, value in values.items():
            parameter = None if value is None else torch.nn.Parameter(value, requires_grad=False)
            self.register_parameter(name, parameter)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        # `model.half()` would widen the codes and round the scales. It leaves integers alone.
        quantized = [value for name, value in self._parameters.items() if name != "bias"]

        def keep_dtype(tensor: Tensor) -> Tensor:
            if not any(tensor is value for value in quantized):
                return fn(tensor)
            integer = {1: torch.uint8, 2: torch.int16, 4: torch.int32}[tensor.element_size()]
            return fn(tensor.view(integer)).view(tensor.dtype)

        return super()._apply(keep_dtype, recurse)
