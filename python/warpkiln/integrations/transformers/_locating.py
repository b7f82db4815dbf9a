"""Where in a model a checkpoint's weight belongs, by transformers' own rules for its names."""

import copy
import re
from typing import Any, NamedTuple

from torch import Tensor
from transformers.core_model_loading import WeightConverter, WeightRenaming, rename_source_key

from warpkiln.integrations.transformers._modules import is_experts, is_transposed, projections

_EXPERT = re.compile(r"(.*)\.(\d+)\.(\w+)\.weight$")


class Spot(NamedTuple):
    target: str  # The model's parameter.
    expert: int | None = None  # Given, the tensor is that expert of the parameter.
    part: int = 0  # Which share of the rows it is, as gate and up projections are.
    parts: int = 1
    swapped: bool = False  # Whether its last two dimensions are the parameter's, swapped.
    ours: bool = False  # Whether transformers would not find this place.
    chunks: tuple[str, ...] = ()  # Given, its rows are these parameters, one after another.
    rearranged: bool = False  # Whether transformers moves its values in a way that we do not.


class Locator:
    def __init__(self, model: Any, conversions: list[Any], headers: dict[str, Tensor]) -> None:
        conversions = copy.deepcopy(conversions)  # They record what they have matched.
        self._renamings = [each for each in conversions if isinstance(each, WeightRenaming)]
        self._converters = [each for each in conversions if isinstance(each, WeightConverter)]
        self._by_pattern = {p: each for each in self._converters for p in each.source_patterns}
        self._model, self._headers = model, headers
        self._state = model.state_dict()

    def __call__(self, key: str) -> Spot | None:
        """`key` is the name that the weight would have in 16 bits."""
        target, pattern = self._rename(key, self._converters)
        if target in self._state:
            return Spot(target) if pattern is None else self._converted(key, target, pattern)
        return Spot(key) if key in self._state else self._single_expert(key)

    def _rename(self, key: str, converters: list[Any]) -> tuple[str, str | None]:
        prefix = self._model.base_model_prefix
        return rename_source_key(key, self._renamings, converters, prefix, self._state)

    def _converted(self, key: str, target: str, pattern: str) -> Spot:
        converter = self._by_pattern[pattern]
        sources, targets = converter.source_patterns, converter.target_patterns
        module = self._model.get_submodule(target.rpartition(".")[0])
        last = self._state[target].dim() - 1
        steps = [(type(op).__name__, getattr(op, "dim", None)) for op in converter.operations]
        spot = Spot(target, part=sources.index(pattern), parts=len(sources))
        if steps[0] == ("MergeModulelist", 0) and (match := _EXPERT.match(key)):
            spot, steps = spot._replace(expert=int(match[2])), steps[1:]
        if len(sources) > 1:
            if steps == [("Concatenate", last - 1)] and not is_transposed(module):
                return spot
        elif not steps:
            return spot
        elif steps in ([("Chunk", 0)], [("Split", 0)]) and last == 1 and len(targets) > 1:
            return Spot(target, chunks=tuple(target.replace(targets[0], each) for each in targets))
        elif steps == [("Transpose", None)]:
            op: Any = converter.operations[-1]
            if {op.dim0, op.dim1} == {last - 1, last}:
                return spot._replace(swapped=not op.check_dims or self._looks_swapped(key, target))
        return Spot(target, rearranged=True)

    def _looks_swapped(self, key: str, target: str) -> bool:
        """Where one projection of the experts is square, the other tells."""
        for names in (("", ""), ("down_proj", "gate_up_proj"), ("gate_up_proj", "down_proj")):
            stored = self._headers.get(key.replace(*names))
            own = self._state.get(target.replace(*names))
            if stored is not None and own is not None and own.shape != own.mT.shape:
                return bool(stored.shape == own.mT.shape)
        return False

    def _single_expert(self, key: str) -> Spot | None:
        """Quantisers write a linear layer for each expert, even of models that come stacked."""
        if not (match := _EXPERT.match(key)):
            return None
        name = self._rename(f"{match[1]}.down_proj", [])[0]
        if name not in self._state:
            return None
        name = name.rpartition(".")[0]
        module = self._model.get_submodule(name)
        if not is_experts(module) or not getattr(module, "is_concatenated", True):
            return None
        up, down = projections(module)
        places = {"gate_proj": (up, 0, 2), "up_proj": (up, 1, 2)} if up == "gate_up_proj" else {}
        place = {"up_proj": (up, 0, 1), "down_proj": (down, 0, 1), **places}.get(match[3])
        if place is None:
            return None
        projection, part, parts = place
        return Spot(f"{name}.{projection}", int(match[2]), part, parts, is_transposed(module), True)
