"""Makes `save_pretrained` write quantised weights as their publisher lays them out.

transformers saves by undoing, in reverse, the conversions that it keeps with a loaded model.
"""

import copy
import os
from functools import partial
from pathlib import Path
from typing import Any

from torch import Tensor
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.core_model_loading import (
    MergeModulelist,
    PrefixChange,
    SplitModulelist,
    WeightConverter,
)

from warpkiln.integrations.transformers._layout import Layout

PATTERN = "warpkiln"


def conversions_of(model: Any) -> list[Any]:
    """Those that saving would undo, were it not for a quantiser that has expanded the model."""
    conversions = getattr(model, "_weight_conversions", None)
    operations = [op for each in conversions or () for op in getattr(each, "operations", ())]
    if conversions is None or any(hasattr(op, "hf_quantizer") for op in operations):
        defaults = get_model_conversion_mapping(model, add_legacy=False)
        return [each for each in defaults if not isinstance(each, PrefixChange)]
    return list(conversions)


def save_in(model: Any, layout: Layout, conversions: list[Any]) -> None:
    model._weight_conversions = [*conversions, _SavedLayout(layout)]


def has_layout(model: Any) -> bool:
    conversions = getattr(model, "_weight_conversions", None) or ()
    return any(isinstance(each, _SavedLayout) for each in conversions)


def save_with(model: Any, file: Path) -> None:
    """Have a copy of a text file written beside the model."""
    vars(model)["save_pretrained"] = partial(_save_with, model, file.name, file.read_text())


def _save_with(
    model: Any, name: str, text: str, save_directory: Any, *args: Any, **options: Any
) -> Any:
    os.makedirs(save_directory, exist_ok=True)
    Path(save_directory, name).write_text(text)
    return type(model).save_pretrained(model, save_directory, *args, **options)


class _SavedLayout:
    def __init__(self, layout: Layout) -> None:
        self._layout = layout

    def was_used(self) -> bool:
        """Asked when transformers loads further layers with this model's conversions."""
        return False

    def reverse_transform(self) -> "_Writer":
        return _Writer(self._layout)


class _Writer(WeightConverter):
    """It knows its parameters by name, where transformers' converters match patterns."""

    def __init__(self, layout: Layout) -> None:
        super().__init__(PATTERN, PATTERN, [SplitModulelist()])  # The operation is never run.
        self._layout = layout

    def rename_source_key(self, source_key: str) -> tuple[str, str | None]:
        return source_key, PATTERN if source_key in self._layout else None

    def __deepcopy__(self, memo: Any) -> "_ParameterWriter":
        """transformers makes a copy for each parameter, and renames what a converter gives."""
        return _ParameterWriter(self._layout)


class _ParameterWriter:
    """Its keys are final, so it is no `WeightConverter`."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout

    def add_tensor(self, target_key: str, source_key: str, pattern: str, tensor: Tensor) -> None:
        self._parameter = source_key, tensor

    def convert(self, *args: Any, **keywords: Any) -> dict[str, Tensor]:
        return self._layout.split(*self._parameter)


class _Split(SplitModulelist):
    def convert(self, input_dict: Any, *args: Any, **keywords: Any) -> Any:  # type: ignore[override]
        stacked = next(iter(input_dict.values()))
        shape = (stacked[0] if isinstance(stacked, list) else stacked).select(self.dim, 0).shape
        parts = super().convert(input_dict, *args, **keywords)
        return {key: part.reshape(shape) for key, part in parts.items()}


class _Merge(MergeModulelist):
    @property
    def reverse_op(self) -> _Split:
        return _Split(self.dim)


def keep_expert_shapes(model: Any) -> None:
    """For experts that transformers loaded: it squeezes each one's tensors as it unstacks them.

    The scales of an expert that is one block wide would lose a dimension, and not load again.
    """
    model._weight_conversions = copy.deepcopy(conversions_of(model))
    for conversion in model._weight_conversions:
        for i, operation in enumerate(getattr(conversion, "operations", ())):
            if type(operation) is MergeModulelist:
                conversion.operations[i] = _Merge(operation.dim)
