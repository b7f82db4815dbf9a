"""Quantises the weights of a plan, a strip at a time."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch import Tensor

from warpkiln._weight import QuantizedWeight
from warpkiln.integrations.transformers._layout import Part, Placement

# Servers run each of these sets as one product, and many of them with one global scale.
_FUSED = ("[qkv]_proj", "gate_proj|up_proj", "w1|w3", "q_a_proj|kv_a_proj_with_mqa")


class Converter:
    """`values` gives the `(..., rows, K)` values of a placement's part."""

    def __init__(
        self, placements: Iterable[Placement], values: Callable[[Placement, Part], Tensor]
    ) -> None:
        self._values = values
        self._sets: dict[str, list[Placement]] = defaultdict(list)
        self._largest: dict[str, dict[int | None, float]] = {}
        for placement in placements:
            self._sets[_set_of(placement)].append(placement)

    def quantize(self, placement: Placement, dtype: torch.dtype, device: Any) -> QuantizedWeight:
        """The values are first rounded to `dtype`."""
        weight = placement.empty(device)
        shared = self._largest_of_set(placement, device) if weight.format.has_global_scale else {}
        for part, expert, matrix in self._matrices(placement):
            placement.quantize(
                weight, part._replace(expert=expert), matrix, dtype, shared.get(expert)
            )
        return weight

    def _matrices(self, placement: Placement) -> Iterator[tuple[Part, int | None, Tensor]]:
        for part in placement.parts:
            values = self._values(placement, part)
            for expert, matrix in (
                enumerate(values) if values.dim() > 2 else [(part.expert, values)]
            ):
                yield part, expert, matrix

    def _largest_of_set(self, placement: Placement, device: Any) -> dict[int | None, float]:
        """The largest finite magnitude of each expert, or under None that of linear layers."""
        name = _set_of(placement)
        if name not in self._largest:
            largest = self._largest[name] = defaultdict(float)
            for member in self._sets[name]:
                for _, expert, matrix in self._matrices(member):
                    own = matrix.to(device).abs().nan_to_num_(0, 0).amax().item()
                    largest[expert] = max(largest[expert], own)
        return self._largest[name]


def _set_of(placement: Placement) -> str:
    for names in _FUSED:
        if match := re.fullmatch(rf"(.*\.)({names})\.weight", placement.target):
            return match[1] + names
    return placement.target
