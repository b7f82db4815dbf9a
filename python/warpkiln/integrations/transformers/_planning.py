"""Decides what each layer is from the names, dtypes and shapes of a checkpoint's tensors."""

from collections import defaultdict
from dataclasses import dataclass, field
from itertools import product
from typing import Any

import torch

from warpkiln._weight import Format
from warpkiln.integrations.transformers import _reading
from warpkiln.integrations.transformers._checkpoint import Checkpoint
from warpkiln.integrations.transformers._choosing import Choice
from warpkiln.integrations.transformers._layout import Entry, Part, Placement
from warpkiln.integrations.transformers._locating import Locator, Spot
from warpkiln.integrations.transformers._modules import (
    is_experts,
    is_transposed,
    projections,
    unstack,
)
from warpkiln.integrations.transformers._reading import Found, Reading


@dataclass
class Plan:
    """transformers loads whatever is not in here."""

    stored: list[Placement] = field(default_factory=list)
    # Quantised in the checkpoint, but the model needs their values: 16-bit weights, by reason.
    expanded: dict[str, tuple[Placement, str]] = field(default_factory=dict)
    # To be quantised, with the key of each part's 16-bit values.
    converted: list[tuple[Placement, list[Found]]] = field(default_factory=list)
    # The keys of 16-bit weights that transformers would not find.
    copied: dict[str, str] = field(default_factory=dict)
    # Scales for activations and caches, which we do not use.
    carried: list[str] = field(default_factory=list)
    # The key of each weight that stays in 16 bits, or of its first part.
    plain: dict[str, Found] = field(default_factory=dict)


def make_plan(model: Any, checkpoint: Checkpoint, conversions: list[Any], choice: Choice) -> Plan:
    """It changes only experts that cannot be stacked, which get a linear layer each."""
    return _Planner(model, checkpoint, choice).run(Locator(model, conversions, checkpoint.headers))


class _Planner:
    def __init__(self, model: Any, checkpoint: Checkpoint, choice: Choice) -> None:
        self.model, self.checkpoint, self.choice = model, checkpoint, choice
        self.parameters = dict(model.named_parameters(remove_duplicate=False))
        self.plan = Plan()
        self.used: set[str] = set()

    def run(self, locate: Locator) -> Plan:
        weights: dict[str, list[Found]] = defaultdict(list)
        for key in sorted(self.checkpoint.headers):
            for found in self._find(key, locate):
                weights[found.spot.target].append(found)
        for name, module in list(self.model.named_modules()):
            if is_experts(module):
                targets = [f"{name}.{projection}" for projection in projections(module)]
                self._plan_layer(name, {target: weights.pop(target, []) for target in targets})
        for target, parts in weights.items():
            self._plan_layer(target.rpartition(".")[0], {target: parts})
        rest = sorted(self.checkpoint.headers.keys() - self.used)
        self.plan.carried = _reading.carried_keys(self.checkpoint, rest, self.used)
        return self.plan

    def _find(self, key: str, locate: Locator) -> list[Found]:
        stem, spot = key, locate(key)
        if spot is None and key.endswith(_reading.PACKED):
            stem = key.rpartition("_")[0]
            spot = locate(stem)
        if spot is None:
            return []
        self.used.add(key)
        parameter = self.parameters.get(spot.target)
        header = self.checkpoint.headers[key]
        if parameter is None or parameter.element_size() == 1:
            return []
        if parameter.dim() < 2:
            if spot == Spot(spot.target) and header.shape != parameter.shape:
                raise ValueError(
                    f"{self.checkpoint.name} has {self.checkpoint.describe(key)}, expected"
                    f" {tuple(parameter.shape)} by its config.json"
                )
            return []
        found = Found(key, stem, spot, header.element_size() == 1 or not header.is_floating_point())
        if spot.chunks and (found.quantized or any(map(self.choice.converts, spot.chunks))):
            sizes = [len(self.parameters[target]) for target in spot.chunks]
            self.used.update(_reading.cut_into_chunks(self.checkpoint, found, sizes))
            suffix = key.removeprefix(stem)
            return [
                Found(target + suffix, target, Spot(target, ours=True), found.quantized)
                for target in spot.chunks
            ]
        return [found]

    def _plan_layer(self, name: str, weights: dict[str, list[Found]]) -> None:
        every = [found for parts in weights.values() for found in parts]
        quantized = next((found for found in every if found.quantized), None)
        if quantized and self.choice.scheme:
            raise ValueError(
                f"{self.checkpoint.name} is already quantised, as {quantized.key} shows, expected"
                " quantize=None"
            )
        if quantized and quantized.spot.rearranged:
            raise NotImplementedError(
                f"{self.checkpoint.name} has {self.checkpoint.describe(quantized.key)}, expected 16"
                " bits, since transformers rearranges this weight as it loads"
            )
        if any(found.spot.rearranged or found.spot.chunks for found in every):
            self.plan.plain.update((found.spot.target, found) for found in every)
            return
        for target, parts in weights.items():
            if not parts and (quantized or any(found.spot.ours for found in every)):
                raise ValueError(f"{self.checkpoint.name} lacks {target}, which the model has")
            if parts:
                self._require_whole(target, parts)
        readings = {found.key: self._read(found) for found in every}
        kinds = [{_kind(readings[found.key]) for found in parts} for parts in weights.values()]
        if all(weights.values()) and all(map(self.choice.converts, weights)):
            for target, parts in weights.items():
                self._convert(target, parts)
        elif all(len(each) == 1 and None not in each for each in kinds):
            for target, parts in weights.items():
                self._place(target, parts, [readings[found.key] for found in parts])
        elif quantized or any(found.spot.ours and found.spot.expert == 0 for found in every):
            self._unstack(name, every)
        else:
            for found in reversed(every):
                self.plan.plain[found.spot.target] = found
                if found.spot.ours:
                    self.plan.copied[found.spot.target] = found.key

    def _require_whole(self, target: str, parts: list[Found]) -> None:
        name, first = self.checkpoint.name, parts[0].spot
        experts = [None] if first.expert is None else range(len(self.parameters[target]))
        places: dict[Any, Found | None] = dict.fromkeys(product(experts, range(first.parts)))
        for found in parts:
            place = found.spot.expert, found.spot.part
            if place not in places:
                raise ValueError(f"{name} has {found.key}, which fits no expert of {target}")
            if (other := places[place]) and (other.quantized or found.quantized):
                raise ValueError(f"{name} has both {other.key} and {found.key}, expected one")
            places[place] = found
        for (expert, part), present in places.items():
            if present is None:
                like = next((found for found in parts if found.spot.part == part), None)
                if like is None:
                    raise ValueError(f"{name} has {parts[0].key}, but lacks the rest of {target}")
                before, _, after = like.key.rpartition(f".{like.spot.expert}.")
                raise ValueError(f"{name} lacks {before}.{expert}.{after}, which the model has")

    def _shape(self, target: str) -> tuple[int, ...]:
        """(N, K) or (E, N, K)."""
        parameter = self.parameters[target]
        return tuple((parameter.mT if self._is_transposed(target) else parameter).shape)

    def _is_transposed(self, target: str) -> bool:
        return is_transposed(self.model.get_submodule(target.rpartition(".")[0]))

    def _stored_transposed(self, found: Found) -> bool:
        """Packed codes always have K innermost."""
        swapped = self._is_transposed(found.spot.target) != found.spot.swapped
        return swapped and found.key == found.stem

    def _part_shape(self, spot: Spot) -> tuple[int, ...]:
        *experts, n, k = self._shape(spot.target)
        return (*(experts if spot.expert is None else ()), n // spot.parts, k)

    def _read(self, found: Found) -> Reading | None:
        shape, transposed = self._part_shape(found.spot), self._stored_transposed(found)
        reading = _reading.read(self.checkpoint, found, shape, transposed, self.used)
        if reading:
            self.used.update(reading.scales, map(self.checkpoint.key_in_file, reading.scales))
        return reading

    def _place(self, target: str, parts: list[Found], readings: list[Any]) -> None:
        def entry(key: str) -> Entry:
            header = self.checkpoint.headers[key]
            return Entry(key, header.dtype, tuple(header.shape))

        entries = [
            (entry(found.key), *map(entry, reading.scales))
            for found, reading in zip(parts, readings, strict=True)
        ]
        first = readings[0]
        placement = self._placement(
            target, first.suffixes, first.format, first.grid, parts, entries
        )
        if reason := self.choice.cannot_hold_codes(target):
            self.plan.expanded[target] = placement, reason
        else:
            self.plan.stored.append(placement)

    def _convert(self, target: str, parts: list[Found]) -> None:
        assert self.choice.scheme is not None
        format, suffixes = self.choice.scheme.format, self.choice.scheme.suffixes
        *experts, n, k = self._part_shape(parts[0].spot)
        grid = format.grids(n, k)[0]
        shapes: list[tuple[int, ...]] = [(n, k // format.values_per_byte), grid]
        if suffixes[0] == "_blocks":
            shapes[0] = (*grid, shapes[0][1] // grid[1])
        elif self._stored_transposed(parts[0]) and not suffixes[0]:
            shapes = [shape[::-1] for shape in shapes]
        dtypes = [format.code_dtypes[0], format.scale_dtypes[0]]
        if format.has_global_scale:
            shapes, dtypes = [*shapes, ()], [*dtypes, torch.float32]
        entries = [
            [
                Entry(found.key + suffix, dtype, (*experts, *shape))
                for suffix, dtype, shape in zip(suffixes, dtypes, shapes, strict=True)
            ]
            for found in parts
        ]
        placement = self._placement(target, suffixes, format, grid, parts, entries)
        self.plan.converted.append((placement, parts))

    def _placement(
        self,
        target: str,
        suffixes: tuple[str, ...],
        format: Format,
        grid: tuple[int, ...],
        parts: list[Found],
        entries: list[Any],
    ) -> Placement:
        rows, packed = self._part_shape(parts[0].spot)[-2], bool(suffixes[0])
        return Placement(
            target,
            suffixes,
            format,
            self._shape(target),
            tuple(
                Part(found.spot.expert, found.spot.part * rows, *own)
                for found, own in zip(parts, entries, strict=True)
            ),
            rows,
            grid,
            stored_transposed=self._stored_transposed(parts[0]) and not packed,
            held_transposed=self._is_transposed(target) and not packed,
        )

    def _unstack(self, name: str, every: list[Found]) -> None:
        """For experts that differ in format, which no stack can hold."""
        experts = self.model.get_submodule(name)
        if getattr(experts, "has_bias", False) or any(found.spot.expert is None for found in every):
            odd = next((found for found in every if not found.quantized), every[-1])
            raise NotImplementedError(
                f"{self.checkpoint.name} has {self.checkpoint.describe(odd.key)}, expected the"
                f" format of the rest of {name}"
            )
        swapped = is_transposed(experts)
        unstack(experts)
        self.parameters.update(experts.named_parameters(name))
        for found in every:
            spot = found.spot
            leaf = ("gate_proj", "up_proj")[spot.part] if spot.parts > 1 else None
            layer = f"{name}.{spot.expert}.{leaf or spot.target.rpartition('.')[2]}"
            spot = Spot(f"{layer}.weight", swapped=spot.swapped != swapped, ours=True)
            self._plan_layer(layer, {spot.target: [found._replace(spot=spot)]})


def _kind(reading: Reading | None) -> tuple[Format, tuple[int, ...], str] | None:
    """Parts of one kind can share a stack."""
    return reading and (reading.format, reading.grid, reading.suffixes[0])
