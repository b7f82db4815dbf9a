"""Carries out a plan inside transformers' loader, which still places, ties and offloads.

We read our tensors from the files ourselves, since that loader casts what it reads.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor
from transformers import PreTrainedModel
from transformers.core_model_loading import (
    MergeModulelist,
    WeightConverter,
    WeightRenaming,
    rename_source_key,
)
from transformers.integrations.accelerate import get_device

from warpkiln._weight import QuantizedWeight
from warpkiln.integrations.transformers._checkpoint import Checkpoint
from warpkiln.integrations.transformers._converting import Converter
from warpkiln.integrations.transformers._layout import Layout, Part, Placement
from warpkiln.integrations.transformers._modules import is_transposed
from warpkiln.integrations.transformers._planning import Plan
from warpkiln.integrations.transformers._reading import Found
from warpkiln.integrations.transformers._saving import PATTERN
from warpkiln.integrations.transformers._stored import store

# Given a device, it makes some of the model's parameters.
_Job = Callable[[Any], dict[str, Tensor]]


class Filler:
    def __init__(self, model: Any, checkpoint: Checkpoint, plan: Plan) -> None:
        """Gives a model on the meta device the parameters of `plan`."""
        self.layout = Layout(keys=dict(plan.copied))
        self.device_map: Any = None
        self._model, self._checkpoint = model, checkpoint
        # transformers asks for a parameter when it meets a key. One key may hold several.
        self._triggers: dict[str, str] = {}
        self._jobs: dict[str, list[tuple[str, _Job]]] = defaultdict(list)

        for placement in plan.stored:
            self._hold(placement, _keys(placement), partial(self._stored, placement))
        self._sources = {
            part: found
            for placement, parts in plan.converted
            for part, found in zip(placement.parts, parts, strict=True)
        }
        converter = Converter((placement for placement, _ in plan.converted), self._part_values)
        for placement, parts in plan.converted:
            dtype = model.get_parameter(placement.target).dtype
            job = partial(converter.quantize, placement, dtype)
            self._hold(placement, [found.key for found in parts], job)
        for target, (placement, _) in plan.expanded.items():
            self.layout.keys[target] = None
            self._carry(target, _keys(placement))
            self._add(target, _keys(placement), partial(self._expanded, placement))
        for target, key in plan.copied.items():
            self._add(target, [key], partial(self._copied, target, plan.plain[target]))
        if self._jobs:
            host = next(iter(self._jobs))
            self._carry(host, plan.carried)
            self._triggers.update(dict.fromkeys(plan.carried, host))
            _skip_initialisation(model, [name for jobs in self._jobs.values() for name, _ in jobs])

    def __bool__(self) -> bool:
        return bool(self._jobs)

    def converter(self, conversions: list[Any]) -> WeightConverter:
        """It must come before the model's own `conversions`."""
        renamings = [each for each in conversions if isinstance(each, WeightRenaming)]
        triggers = {rename_source_key(k, renamings, [])[0]: v for k, v in self._triggers.items()}
        return _Reader(triggers, self._fill)

    def _add(self, name: str, keys: list[str], job: _Job) -> None:
        keys = [self._checkpoint.key_in_file(key) for key in keys]
        trigger = self._triggers.get(keys[0], name)
        self._jobs[trigger].append((name, job))
        for key in keys:
            self._triggers.setdefault(key, trigger)

    def _hold(
        self, placement: Placement, keys: list[str], build: Callable[[Any], QuantizedWeight]
    ) -> None:
        def job(device: Any) -> dict[str, Tensor]:
            tensors = zip(placement.names, placement.parameters(build(device)), strict=True)
            return {name: torch.nn.Parameter(tensor, False) for name, tensor in tensors}

        path, _, leaf = placement.target.rpartition(".")
        empty = placement.parameters(placement.empty("meta"))
        store(self._model.get_submodule(path), leaf, placement.suffixes, *empty)
        self.layout.placements.update(dict.fromkeys(placement.names, placement))
        self._add(placement.names[0], keys, job)

    def _carry(self, name: str, keys: list[str]) -> None:
        tensors = {key: self._checkpoint.read(key).clone() for key in keys}
        self.layout.carried.setdefault(name, {}).update(tensors)

    def _fill(self, trigger: str) -> dict[str, Tensor]:
        tensors = {}
        for name, job in self._jobs[trigger]:
            tensors.update(job(get_device(self.device_map or {"": "cpu"}, name, True)))
        return tensors

    def _stored(self, placement: Placement, device: Any) -> QuantizedWeight:
        weight, read = placement.empty(device), self._checkpoint.read
        for part in placement.parts:
            placement.copy(weight, part, *(read(entry.key) for entry in part.entries))
        return weight

    def _part_values(self, placement: Placement, part: Part) -> Tensor:
        values = self._values(self._sources[part])
        return values.mT if self._is_transposed(placement.target) else values

    def _expanded(self, placement: Placement, device: Any) -> dict[str, Tensor]:
        target = placement.target
        values = self._stored(placement, device).dequantize(self._model.get_parameter(target).dtype)
        return {target: values.mT.contiguous() if self._is_transposed(target) else values}

    def _copied(self, target: str, found: Found, device: Any) -> dict[str, Tensor]:
        dtype = self._model.get_parameter(target).dtype
        return {target: self._values(found).to(device, dtype, copy=True)}

    def _values(self, found: Found) -> Tensor:
        """A 16-bit tensor, turned as the model's parameter is."""
        values = self._checkpoint.read(found.key)
        return values.mT if found.spot.swapped else values

    def _is_transposed(self, target: str) -> bool:
        return is_transposed(self._model.get_submodule(target.rpartition(".")[0]))


class _Reader(WeightConverter):
    """It knows its keys by name, where transformers' converters match patterns."""

    def __init__(self, triggers: dict[str, str], fill: Callable[[str], dict[str, Tensor]]) -> None:
        super().__init__(PATTERN, PATTERN, [MergeModulelist()])  # The operation is never run.
        self._triggers, self._fill = triggers, fill

    def rename_source_key(self, source_key: str) -> tuple[str, str | None]:
        trigger = self._triggers.get(source_key)
        return (source_key, None) if trigger is None else (trigger, PATTERN)

    def __deepcopy__(self, memo: Any) -> "_Reader":
        """transformers would copy it for each key, but it keeps nothing about any."""
        return self

    def add_tensor(self, *args: Any, **keywords: Any) -> None:
        """transformers' own reading of the tensor is lazy, and so never happens."""

    def convert(self, layer_name: str, *args: Any, **keywords: Any) -> dict[str, Tensor]:
        return self._fill(layer_name)


def _keys(placement: Placement) -> list[str]:
    return [entry.key for part in placement.parts for entry in part.entries]


def _skip_initialisation(model: Any, parameters: list[str]) -> None:
    """A module's initialiser may look for 16-bit weights. Only unsaved buffers need it."""
    for name in {path for parameter in parameters for path in _ancestors(parameter)}:
        module = model.get_submodule(name)
        buffers = any(each._non_persistent_buffers_set for each in module.modules())
        if not buffers and not isinstance(module, PreTrainedModel):
            module._is_hf_initialized = True


def _ancestors(name: str) -> Iterator[str]:
    while name := name.rpartition(".")[0]:
        yield name
