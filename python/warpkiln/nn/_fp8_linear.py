"""A linear layer with block-scaled FP8 weights."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from warpkiln.ops._dispatch import require_tensor
from warpkiln.ops._fp8_gemm import fp8_gemm
from warpkiln.ops._quantize_fp8 import BLOCK, quantize_fp8

_SCALE_DTYPES = (torch.float32, torch.bfloat16, torch.float8_e8m0fnu)


class FP8Linear(torch.nn.Module):
    """`torch.nn.Linear` for inference, with e4m3 weights and one scale for each 128 x 128 block.

    Inputs are bfloat16, float16 or float32. They are quantised on the way, and the output has
    their dtype. `dtype` is that of the bias: the weights and scales keep theirs, under `.to()` too.

    The state dict has the keys of DeepSeek's and Qwen's checkpoints: `weight`, `weight_scale_inv`
    (a multiplier, despite its name) and `bias`. compressed-tensors' `weight_scale` loads as well.
    """

    weight: Tensor
    weight_scale_inv: Tensor
    bias: Tensor | None

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
        *,
        batch_invariant: bool = False,
    ) -> None:
        super().__init__()
        self.in_features = in_features
        self.out_features = out_features
        self.batch_invariant = batch_invariant
        self._take_weights(torch.nn.Linear(in_features, out_features, bias, device, dtype))

    @classmethod
    def from_linear(cls, layer: torch.nn.Linear, *, batch_invariant: bool = False) -> "FP8Linear":
        """Quantise `layer`, which is left as it is."""
        if not isinstance(layer, torch.nn.Linear):
            raise TypeError(f"layer is a {type(layer).__name__}, expected a torch.nn.Linear")
        if layer.weight.dtype not in (torch.bfloat16, torch.float16, torch.float32):
            raise TypeError(
                f"layer.weight has dtype {layer.weight.dtype},"
                " expected bfloat16, float16 or float32"
            )
        out_features, in_features = layer.weight.shape
        quantized = cls(in_features, out_features, device="meta", batch_invariant=batch_invariant)
        quantized._take_weights(layer)
        return quantized.train(layer.training)

    def forward(self, x: Tensor) -> Tensor:
        require_tensor("x", x)
        if x.shape[-1:] != (self.in_features,):
            raise ValueError(f"x has shape {tuple(x.shape)}, expected (..., {self.in_features})")
        a, a_scale = quantize_fp8(x) if x.dtype == torch.float32 else (x, None)
        return fp8_gemm(
            a,
            self.weight,
            a_scale,
            self.weight_scale_inv,
            bias=self.bias,
            out_dtype=None if a_scale is None else torch.float32,
            batch_invariant=self.batch_invariant,
        )

    def extra_repr(self) -> str:
        return (
            f"in_features={self.in_features}, out_features={self.out_features},"
            f" bias={self.bias is not None}"
        )

    def _take_weights(self, layer: torch.nn.Linear) -> None:
        weight, scale = quantize_fp8(layer.weight.detach(), (BLOCK, BLOCK))
        bias = None if layer.bias is None else layer.bias.detach().clone()
        for name, value in (("weight", weight), ("weight_scale_inv", scale), ("bias", bias)):
            parameter = None if value is None else torch.nn.Parameter(value, requires_grad=False)
            self.register_parameter(name, parameter)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "FP8Linear":
        # `model.half()` would widen the codes and round the scales. It leaves integers alone.
        def keep_dtype(tensor: Tensor) -> Tensor:
            if tensor is not self.weight and tensor is not self.weight_scale_inv:
                return fn(tensor)
            integer = {1: torch.uint8, 2: torch.int16, 4: torch.int32}[tensor.element_size()]
            return fn(tensor.view(integer)).view(tensor.dtype)

        super()._apply(keep_dtype, recurse)  # type: ignore[no-untyped-call]
        return self

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:  # type: ignore[override]
        weight_key, scale_key = f"{prefix}weight", f"{prefix}weight_scale_inv"
        if scale_key not in state_dict and f"{prefix}weight_scale" in state_dict:
            state_dict[scale_key] = state_dict.pop(f"{prefix}weight_scale")
        # torch would cast whatever it finds, and so load wrong values without a word.
        weight, scale = state_dict.get(weight_key), state_dict.get(scale_key)
        if isinstance(weight, Tensor) and weight.dtype != torch.float8_e4m3fn:
            raise TypeError(
                f"{weight_key} has dtype {weight.dtype}, expected torch.float8_e4m3fn;"
                " FP8Linear.from_linear quantises other weights"
            )
        if isinstance(scale, Tensor) and scale.dtype not in _SCALE_DTYPES:
            raise TypeError(
                f"{scale_key} has dtype {scale.dtype}, expected float32, bfloat16 or float8_e8m0fnu"
            )
        super()._load_from_state_dict(state_dict, prefix, *args)
