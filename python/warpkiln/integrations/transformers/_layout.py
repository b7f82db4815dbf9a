"""How a checkpoint's tensors become a layer's codes and scales, and how they are taken back."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor

from warpkiln._weight import E8M0, Format, QuantizedWeight
from warpkiln.ops._mx_gemm import as_rows
from warpkiln.ops._quantize_fp8 import BLOCK

# The values that are quantised at once. On the CPU, the reference makes many float64 copies.
_STRIP, _CPU_STRIP = 2**24, 2**16
# How the key of compressed-tensors' global scale ends. Unlike every other scale, it divides.
DIVISOR = "_global_scale"


class Entry(NamedTuple):
    """A tensor of a checkpoint."""

    key: str
    dtype: torch.dtype
    shape: tuple[int, ...]


class Part(NamedTuple):
    """A matrix, or a stack of them, that a checkpoint keeps under one name."""

    expert: int | None
    first_row: int
    codes: Entry
    scales: Entry
    global_scale: Entry | None = None

    @property
    def entries(self) -> list[Entry]:
        return [entry for entry in self[2:] if isinstance(entry, Entry)]


@dataclass(frozen=True)
class Placement:
    """One weight of the model, and the parts that it is made of.

    FP8 scales are held in float32, and for each row where a block would span two parts. Both
    changes are exact, and saving undoes them. A global scale is held as a multiplier, and for each
    row if a matrix has several parts.
    """

    target: str  # The name of the 16-bit parameter that it replaces.
    suffixes: tuple[str, ...]  # What the names of the codes and scales add to that.
    format: Format
    shape: tuple[int, ...]  # (N, K) or (E, N, K).
    parts: tuple[Part, ...]
    rows: int  # Of each part.
    grid: tuple[int, ...]  # The scales of each matrix of a part.
    stored_transposed: bool  # Whether the checkpoint has (K, N).
    held_transposed: bool  # Whether the module has.
    # By key, as they were stored, since the reciprocal of a reciprocal may differ in its last bit.
    divisors: dict[str, Tensor] = field(default_factory=dict, compare=False)

    @property
    def names(self) -> list[str]:
        return [self.target + suffix for suffix in self.suffixes]

    def empty(self, device: torch.device | str | int) -> QuantizedWeight:
        *experts, n, k = self.shape
        format = self.format
        rows = n if self._by_row else n // self.rows * self.grid[0]
        codes = torch.empty(
            *experts, n, k // format.values_per_byte, dtype=format.code_dtypes[0], device=device
        )
        scales = codes.new_empty(*experts, rows, self.grid[1], dtype=format.scale_dtypes[0])
        if not format.has_global_scale:
            return QuantizedWeight(format, codes, scales)
        shape = (*experts, n) if self.rows < n else experts
        return QuantizedWeight(format, codes, scales, codes.new_empty(shape, dtype=torch.float32))

    def copy(self, weight: QuantizedWeight, part: Part, *tensors: Tensor) -> None:
        """Fill a part of `weight` with the tensors that the checkpoint has for it."""
        codes, scales, factor = *tensors[:2], tensors[-1]
        if part.global_scale and weight.global_scale is not None:
            if part.global_scale.key.endswith(DIVISOR):
                self.divisors[part.global_scale.key], factor = factor.clone(), 1 / factor
            self._own_factors(weight.global_scale, part).copy_(factor.reshape(-1, 1))
        codes = as_rows(codes.view(weight.codes.dtype))
        scales = scales.view(meant_dtype(scales.dtype))
        scales = self.format.convert_scales(scales, weight.scales.dtype)
        experts = codes.shape[:-2] if scales.numel() > math.prod(self.grid) else ()
        if self.stored_transposed:
            codes, scales = codes.mT, scales.reshape(*experts, *self.grid[::-1]).mT
        self._put(weight, part.expert, part.first_row, codes, scales.reshape(*experts, *self.grid))

    def quantize(
        self,
        weight: QuantizedWeight,
        part: Part,
        matrix: Tensor,
        dtype: torch.dtype,
        largest: float | None,
    ) -> None:
        """Fill one matrix of `weight` from its `(rows, K)` values, first rounded to `dtype`."""
        size = _CPU_STRIP if weight.codes.is_cpu else _STRIP
        step = max(1, size // (BLOCK * self.shape[-1])) * BLOCK
        for row in range(0, self.rows, step):
            values = matrix[row : row + step].to(weight.codes.device, dtype)
            strip = self.format.quantize(values, largest)
            self._put(weight, part.expert, part.first_row + row, strip.codes, strip.scales)
            if weight.global_scale is not None and strip.global_scale is not None:
                self._own_factors(weight.global_scale, part).copy_(strip.global_scale)

    def parameters(self, weight: QuantizedWeight) -> tuple[Tensor, ...]:
        """The codes and scales as the module holds them. Memory keeps K innermost."""
        codes, scales, *factor = weight.tensors
        if self.suffixes[0] == "_blocks":
            codes = codes.unflatten(-1, (scales.shape[-1], -1))
        return (codes.mT, scales.mT, *factor) if self.held_transposed else (codes, scales, *factor)

    def split(self, name: str, parameter: Tensor) -> dict[str, Tensor]:
        """The checkpoint's tensors for one of the parameters."""
        if name in self.names[2:]:
            return dict(self._stored_factor(parameter, part) for part in self.parts)
        whole = as_rows(parameter.mT if self.held_transposed else parameter)
        is_codes, tensors = name == self.names[0], {}
        for part in self.parts:
            entry = part.codes if is_codes else part.scales
            tensor = whole if part.expert is None else whole[part.expert]
            if is_codes:
                tensor = tensor.narrow(-2, part.first_row, self.rows)
            else:
                first, step = self._scale_row(part.first_row), self._step if self._by_row else 1
                tensor = tensor[..., first::step, :][..., : self.grid[0], :]
                tensor = self.format.convert_scales(tensor, meant_dtype(entry.dtype))
            tensor = (tensor.mT if self.stored_transposed else tensor).reshape(-1)
            # All the experts may share one scale.
            tensor = tensor[: math.prod(entry.shape)].view(entry.dtype)
            tensors[entry.key] = tensor.view(entry.shape)
        return tensors

    def _own_factors(self, factors: Tensor, part: Part) -> Tensor:
        """A view of the part's global scales, with a row for each of its matrices."""
        factors = factors if part.expert is None else factors[part.expert]
        if self.rows == self.shape[-2]:
            return factors.view(-1, 1)
        return factors.view(-1, self.shape[-2]).narrow(1, part.first_row, self.rows)

    def _stored_factor(self, factors: Tensor, part: Part) -> tuple[str, Tensor]:
        assert part.global_scale is not None
        key, _, shape = part.global_scale
        # All the experts may share one.
        factor = (
            self._own_factors(factors, part)[: math.prod(shape), 0].reshape(shape).cpu().clone()
        )
        if (stored := self.divisors.get(key)) is not None:
            return key, torch.where(1 / stored == factor, stored, 1 / factor)
        return key, factor

    @property
    def _step(self) -> int:
        """The rows of a part that share a scale."""
        return {1: self.rows, self.rows: 1}.get(self.grid[0], BLOCK)

    @property
    def _by_row(self) -> bool:
        blocks = self.grid == self.format.grids(self.rows, self.shape[-1])[0]
        return self.rows < self.shape[-2] and not (blocks and self.rows % BLOCK == 0)

    def _scale_row(self, row: int) -> int:
        return row if self._by_row else row // self._step

    def _put(
        self, weight: QuantizedWeight, expert: int | None, row: int, codes: Tensor, scales: Tensor
    ) -> None:
        if self._by_row:
            scales = scales.repeat_interleave(self._step, -2)[..., : codes.shape[-2], :]
        pieces = (weight.codes, row, codes), (weight.scales, self._scale_row(row), scales)
        for whole, first, piece in pieces:
            whole = whole if expert is None else whole[expert]
            whole.narrow(-2, first, piece.shape[-2]).copy_(piece)


def meant_dtype(scale_dtype: torch.dtype) -> torch.dtype:
    """Scales that are stored as bytes are exponents."""
    return E8M0 if scale_dtype == torch.uint8 else scale_dtype


@dataclass
class Layout:
    """What saving needs to know, by the name of each parameter that we place ourselves."""

    placements: dict[str, Placement] = field(default_factory=dict)
    # The checkpoint's key for a 16-bit weight. None for one that `carried` stands in for.
    keys: dict[str, str | None] = field(default_factory=dict)
    # Tensors that no layer holds, to be saved as they came.
    carried: dict[str, dict[str, Tensor]] = field(default_factory=dict)

    def __contains__(self, name: str) -> bool:
        return name in self.placements or name in self.keys

    def split(self, name: str, parameter: Tensor) -> dict[str, Tensor]:
        if name in self.placements:
            tensors = self.placements[name].split(name, parameter)
        else:
            tensors = {} if (key := self.keys[name]) is None else {key: parameter}
        return tensors | self.carried.get(name, {})
