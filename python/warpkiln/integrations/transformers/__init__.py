"""transformers' models on our kernels."""

from typing import Any

from warpkiln.integrations.transformers import _patching
from warpkiln.integrations.transformers._patching import patch

__all__ = ["from_pretrained", "patch"]


def from_pretrained(name: Any, model_class: Any = None, **options: Any) -> Any:
    """`warpkiln.from_pretrained`, with `model_class` as its second argument."""
    return _patching.from_pretrained(name, model_class=model_class, **options)
