"""A linear layer with weights in a Microscaling format or in NVFP4."""

from typing import Any

import torch
from torch import Tensor

from warpkiln._weight import FORMATS
from warpkiln.nn._quantized import QuantizedLinear, require_linear
from warpkiln.nn._stored import Stored


class MXLinear(QuantizedLinear):
    """`torch.nn.Linear` for inference, in `format`: "e2m1" (MXFP4), "e4m3", "e5m2" or "nvfp4".

    Inputs are bfloat16 or float16, which are used as they are, or float32, which is rounded to
    bfloat16. The output has their dtype. `dtype` is that of the bias: the weights and scales keep
    theirs, under `.to()` too. `in_features` is a multiple of 32, or of 16 for NVFP4.

    The state dict has compressed-tensors' keys: `weight_packed` for e2m1 or else `weight`, then
    `weight_scale` and `bias`. For NVFP4 it has ModelOpt's: `weight`, `weight_scale` and the
    multiplier `weight_scale_2`. compressed-tensors' NVFP4 loads as well. A stored scale for the
    inputs is accepted and not used.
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
        if format not in ("e2m1", "e4m3", "e5m2", "nvfp4"):
            raise ValueError(f"format is {format!r}, expected 'e2m1', 'e4m3', 'e5m2' or 'nvfp4'")
        if in_features % (block := FORMATS[format].k_multiple):
            raise ValueError(f"in_features is {in_features}, expected a multiple of {block}")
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
        return self._stored.weight(self).linear(x, self.bias)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, format={self.format!r}"

    @property
    def _stored(self) -> Stored:  # type: ignore[override]
        return Stored(FORMATS[self.format], self._codes_name, "weight_scale")

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        if self.format == "nvfp4":
            _as_modelopt(state_dict, prefix)
        self._stored.prepare_state(self, state_dict, prefix)
        super()._load_from_state_dict(state_dict, prefix, *args)


def _as_modelopt(state: dict[str, Any], prefix: str) -> None:
    """compressed-tensors' global scale divides."""
    if f"{prefix}weight_packed" in state and f"{prefix}weight" not in state:
        state[f"{prefix}weight"] = state.pop(f"{prefix}weight_packed")
    if f"{prefix}weight_global_scale" in state and f"{prefix}weight_scale_2" not in state:
        state[f"{prefix}weight_scale_2"] = 1 / state.pop(f"{prefix}weight_global_scale")
    for unused in ("input_scale", "input_global_scale"):
        state.pop(prefix + unused, None)
