"""Works round `save_pretrained`, which squeezes each expert's tensors as it unstacks them.

The scales of an expert that is one block wide would lose a dimension, and not load again.
"""

import copy
from typing import Any

from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.core_model_loading import MergeModulelist, PrefixChange, SplitModulelist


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
    conversions = getattr(model, "_weight_conversions", None)
    if conversions is None:  # What saving would take for a model that was never loaded.
        defaults = get_model_conversion_mapping(model, add_legacy=False)
        conversions = [each for each in defaults if not isinstance(each, PrefixChange)]
    model._weight_conversions = copy.deepcopy(conversions)
    for conversion in model._weight_conversions:
        for i, operation in enumerate(getattr(conversion, "operations", ())):
            if type(operation) is MergeModulelist:
                conversion.operations[i] = _Merge(operation.dim)
