"""A linear layer with block-scaled FP8 weights."""

from typing import Any

import torch
from torch import Tensor

from warpkiln.nn._quantized import QuantizedLinear, require_linear
from warpkiln.ops._fp8_gemm import fp8_gemm
from warpkiln.ops._quantize_fp8 import BLOCK, quantize_fp8

SCALE_DTYPES = (torch.float32, torch.bfloat16, torch.float8_e8m0fnu)


def fp8_linear(
    x: Tensor, weight: Tensor, scale: Tensor, bias: Tensor | None, batch_invariant: bool = False
) -> Tensor:
    """`fp8_gemm` for an `x` that may be float32 too. The result has its dtype."""
    a, a_scale = quantize_fp8(x) if x.dtype == torch.float32 else (x, None)
    out_dtype = None if a_scale is None else torch.float32
    return fp8_gemm(
        a, weight, a_scale, scale, bias=bias, out_dtype=out_dtype, batch_invariant=batch_invariant
    )


class FP8Linear(QuantizedLinear):
    """`torch.nn.Linear` for inference, with e4m3 weights and one scale for each 128 x 128 block.

    Inputs are bfloat16, float16 or float32. They are quantised on the way, and the output has
    their dtype. `dtype` is that of the bias: the weights and scales keep theirs, under `.to()` too.

    The state dict has the keys of DeepSeek's and Qwen's checkpoints: `weight`, `weight_scale_inv`
    (a multiplier, despite its name) and `bias`. compressed-tensors' `weight_scale` loads as well.
    """

    weight: Tensor
    weight_scale_inv: Tensor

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
        require_linear(layer)
        out_features, in_features = layer.weight.shape
        quantized = cls(in_features, out_features, device="meta", batch_invariant=batch_invariant)
        quantized._take_weights(layer)
        return quantized.train(layer.training)

    def forward(self, x: Tensor) -> Tensor:
        self._check_input(x)
        return fp8_linear(x, self.weight, self.weight_scale_inv, self.bias, self.batch_invariant)

    def _take_weights(self, layer: torch.nn.Linear) -> None:
        weight, scale = quantize_fp8(layer.weight.detach(), (BLOCK, BLOCK))
        self._take_parameters({"weight": weight, "weight_scale_inv": scale}, layer.bias)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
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
        if isinstance(scale, Tensor) and scale.dtype not in SCALE_DTYPES:
            raise TypeError(
                f"{scale_key} has dtype {scale.dtype}, expected float32, bfloat16 or float8_e8m0fnu"
            )
        super()._load_from_state_dict(state_dict, prefix, *args)
