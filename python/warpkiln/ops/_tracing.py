"""Gives a traced call the checks of an eager one, by describing its tensors to the binding."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import _disable_current_modes

from warpkiln import _C

_STORAGE_SPACING = 1 << 52  # Between the made-up addresses of two storages, so that none overlap.


class _DependsOnData(Exception):
    pass


def _value(number: Any) -> Any:
    """A symbol's value in the call that is being traced. Asking this way adds no guard."""
    if not isinstance(number, torch.SymInt | torch.SymFloat | torch.SymBool):
        return number
    if number.node.hint is None:
        raise _DependsOnData
    return number.node.pytype(number.node.hint)


@functools.cache
def _empty(dtype: torch.dtype, device: str) -> Tensor:
    return torch.empty(0, dtype=dtype, device=device)


def validate(binding: Callable[..., bool], args: tuple[Any, ...]) -> None:
    """Raise what `binding` would for real tensors like these fake or meta ones."""
    only_meta = all(arg.device.type == "meta" for arg in args if isinstance(arg, Tensor))
    storages: dict[int, int] = {}

    def describe(tensor: Tensor) -> Tensor | _C.TensorDescription:
        device = tensor.device
        if device.type == "meta" and not only_meta:
            return _empty(tensor.dtype, "meta")  # The binding refuses it by name.
        storage = storages.setdefault(tensor.untyped_storage()._cdata, len(storages) + 1)
        return _C.TensorDescription(
            _empty(tensor.dtype, "cpu"),
            [_value(size) for size in tensor.shape],
            [_value(stride) for stride in tensor.stride()],
            (device.index or 0) if device.type == "cuda" else None,
            storage * _STORAGE_SPACING + _value(tensor.storage_offset()) * tensor.itemsize,
        )

    with _disable_current_modes():
        try:
            described = tuple(describe(a) if isinstance(a, Tensor) else _value(a) for a in args)
        except _DependsOnData:
            return  # The op checks again when it runs, as it does for every other size.
        _C.validate(binding, described)
