"""A linear layer with FP8 weights."""

from typing import Any

import torch
from torch import Tensor

from warpkiln._weight import FP8, QuantizedWeight, as_grid
from warpkiln.nn._quantized import QuantizedLinear, require_linear
from warpkiln.nn._stored import Stored


def fp8_linear(
    x: Tensor, weight: Tensor, scale: Tensor, bias: Tensor | None, batch_invariant: bool = False
) -> Tensor:
    """`fp8_gemm` for an `x` that may be float32 too. The result has its dtype."""
    return QuantizedWeight(FP8, weight, scale).linear(x, bias, batch_invariant=batch_invariant)


class FP8Linear(QuantizedLinear):
    """`torch.nn.Linear` for inference, with e4m3 weights and one scale for each 128 x 128 block.

    Inputs are bfloat16, float16 or float32. They are quantised on the way, and the output has
    their dtype. `dtype` is that of the bias: the weights and scales keep theirs, under `.to()` too.

    The state dict has the keys of DeepSeek's and Qwen's checkpoints: `weight`, `weight_scale_inv`
    (a multiplier, despite its name) and `bias`. compressed-tensors' `weight_scale` loads as well.
    So do scales for each row or for the whole matrix. An `input_scale` is accepted and not used.
    """

    weight: Tensor
    weight_scale_inv: Tensor
    _stored = Stored(FP8, "weight", "weight_scale_inv")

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

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        key = f"{prefix}weight_scale_inv"
        if key not in state_dict and f"{prefix}weight_scale" in state_dict:
            state_dict[key] = state_dict.pop(f"{prefix}weight_scale")
        state_dict.pop(f"{prefix}input_scale", None)
        self._stored.prepare_state(self, state_dict, prefix)
        if isinstance(scale := state_dict.get(key), Tensor):
            self._make_room(as_grid(scale.shape), state_dict[f"{prefix}weight"].shape)
            if as_grid(scale.shape) == self.weight_scale_inv.shape:
                state_dict[key] = scale.reshape(self.weight_scale_inv.shape)
        super()._load_from_state_dict(state_dict, prefix, *args)

    def _make_room(self, grid: tuple[int, ...], shape: torch.Size) -> None:
        """Other shapes are left for torch to refuse."""
        own = self.weight_scale_inv
        if shape == self.weight.shape and grid != own.shape and grid in FP8.grids(*shape):
            own.data = own.new_empty(grid)
