"""A linear layer with Microscaling weights."""

from typing import Any

import torch
from torch import Tensor

from warpkiln.nn._quantized import QuantizedLinear, require_linear
from warpkiln.ops._dispatch import require_float_dtype
from warpkiln.ops._mx_gemm import mx_gemm
from warpkiln.ops._quantize_mx import quantize_mx
from warpkiln.reference._mx import BLOCK, DTYPES


def mx_linear(x: Tensor, codes: Tensor, scale: Tensor, bias: Tensor | None, format: str) -> Tensor:
    """`mx_gemm` for an `x` that may be float32 too. The result has its dtype."""
    require_float_dtype("x.dtype", x.dtype)
    a = x.bfloat16() if x.dtype == torch.float32 else x
    return mx_gemm(a, codes, None, scale, b_format=format, bias=bias, out_dtype=x.dtype)


class MXLinear(QuantizedLinear):
    """`torch.nn.Linear` for inference, with weights in `format`: "e2m1" (MXFP4), "e4m3" or "e5m2".

    Inputs are bfloat16 or float16, which are used as they are, or float32, which is rounded to
    bfloat16. The output has their dtype. `dtype` is that of the bias: the weights and scales keep
    theirs, under `.to()` too. `in_features` is a multiple of 32.

    The state dict has compressed-tensors' keys: `weight_packed` for e2m1 or else `weight`, then
    `weight_scale` and `bias`.
    """

    weight_scale: Tensor

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
        *,
        format: str = "e2m1",
    ) -> None:
        super().__init__()
        if in_features % BLOCK:
            raise ValueError(f"in_features is {in_features}, expected a multiple of {BLOCK}")
        self.in_features = in_features
        self.out_features = out_features
        self.format = format
        self._codes_name = "weight_packed" if format == "e2m1" else "weight"
        self._take_weights(torch.nn.Linear(in_features, out_features, bias, device, dtype))

    @classmethod
    def from_linear(cls, layer: torch.nn.Linear, *, format: str = "e2m1") -> "MXLinear":
        """Quantise `layer`, which is left as it is."""
        require_linear(layer)
        out_features, in_features = layer.weight.shape
        quantized = cls(in_features, out_features, device="meta", format=format)
        quantized._take_weights(layer)
        return quantized.train(layer.training)

    def forward(self, x: Tensor) -> Tensor:
        self._check_input(x)
        codes = getattr(self, self._codes_name)
        return mx_linear(x, codes, self.weight_scale, self.bias, self.format)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, format={self.format!r}"

    def _take_weights(self, layer: torch.nn.Linear) -> None:
        codes, scale = quantize_mx(layer.weight.detach(), self.format)
        self._take_parameters({self._codes_name: codes, "weight_scale": scale}, layer.bias)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        codes_key, scale_key = prefix + self._codes_name, f"{prefix}weight_scale"
        # Even with strict=False: new codes under the old scales are never what was meant.
        if codes_key in state_dict and scale_key not in state_dict:
            raise ValueError(f"{scale_key} is missing, expected it beside {codes_key}")
        # torch would convert values where it must copy bytes.
        for key, typed in ((codes_key, DTYPES[self.format]), (scale_key, torch.float8_e8m0fnu)):
            tensor = state_dict.get(key)
            if isinstance(tensor, Tensor):
                if tensor.dtype not in (torch.uint8, typed):
                    raise TypeError(
                        f"{key} has dtype {tensor.dtype}, expected torch.uint8 or {typed}"
                    )
                state_dict[key] = tensor.view(getattr(self, key.removeprefix(prefix)).dtype)
        super()._load_from_state_dict(state_dict, prefix, *args)
