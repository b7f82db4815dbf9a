"""A quantised weight as a module's parameters, which neither a cast nor a load may spoil."""

from collections.abc import Callable, Sequence
from itertools import permutations
from typing import Any, NamedTuple

import torch
from torch import Tensor

from warpkiln._weight import Format, QuantizedWeight
from warpkiln.ops._mx_gemm import as_rows


class _MissingKeyError(ValueError, RuntimeError):
    """A RuntimeError too, since that is what a strict `load_state_dict` raises."""


class Stored(NamedTuple):
    """Names and not tensors, since loading, moving and offloading replace those."""

    format: Format
    codes: str
    scales: str
    transposed: bool = False  # Whether the parameters are (E, K, N).

    @property
    def names(self) -> list[str]:
        """Of the codes, the scales and any global scale, which is named as ModelOpt names it."""
        return [self.codes, self.scales, *[f"{self.scales}_2"] * self.format.has_global_scale]

    def weight(self, module: torch.nn.Module) -> QuantizedWeight:
        codes, scales, *factor = [getattr(module, name) for name in self.names]
        if self.transposed:
            codes, scales = codes.mT, scales.mT
        if codes.dtype == torch.int8:
            codes = codes.view(torch.uint8)
        return QuantizedWeight(self.format, as_rows(codes), scales, *factor)

    def prepare_state(self, module: torch.nn.Module, state: dict[str, Any], prefix: str) -> None:
        """torch would load codes without their scales, and convert whatever dtype it finds."""
        format, keys = self.format, [prefix + name for name in self.names]
        for present, absent in permutations(keys, 2):
            if present in state and absent not in state:
                raise _MissingKeyError(
                    f"Missing key in the state dict: {absent} is missing, expected it beside"
                    f" {present}"
                )
        codes, scales, *factor = (state.get(key) for key in keys)
        if isinstance(codes, Tensor):
            _require_dtype(keys[0], codes, format.code_dtypes)
            state[keys[0]] = codes.view(getattr(module, self.codes).dtype)
        if isinstance(scales, Tensor):
            own = getattr(module, self.scales).dtype
            # Only the first of a format's dtypes holds every scale.
            exact = format.scale_dtypes if own == format.scale_dtypes[0] else (own,)
            _require_dtype(keys[1], scales, exact)
            state[keys[1]] = format.convert_scales(scales, own)
        if factor and isinstance(factor[0], Tensor):
            _require_dtype(keys[2], factor[0], [torch.float32])


def apply_without_casts(
    module: torch.nn.Module,
    weights: Sequence[Stored],
    fn: Callable[[Tensor], Tensor],
    recurse: bool = True,
) -> Any:
    """`Module._apply`, which serves `to`, `half`, `type` and the like. `weights` only move."""
    kept = [getattr(module, name) for stored in weights for name in stored.names]

    def move(tensor: Tensor) -> Tensor:
        if not any(tensor is each for each in kept):
            return fn(tensor)
        probe = fn(tensor.new_empty(0))
        if probe.dtype != tensor.dtype:
            return tensor.to(probe.device)
        if tensor.dim() == 4:  # A memory format would reorder it.
            return fn(tensor.data.flatten(-2)).view(tensor.shape)
        return fn(tensor)

    return torch.nn.Module._apply(module, move, recurse)


def _require_dtype(key: str, tensor: Tensor, dtypes: Sequence[torch.dtype]) -> None:
    if tensor.dtype not in dtypes:
        raise TypeError(f"{key} has dtype {tensor.dtype}, expected {' or '.join(map(str, dtypes))}")
