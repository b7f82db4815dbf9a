"""Runs linear layers that read the same input as one product, with no second copy of a weight.

`join` moves their parameters side by side into one buffer. Each stays a parameter of its own layer,
so the layers still run alone, and load and save as before.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from warpkiln._weight import FP8, QuantizedWeight, as_grid
from warpkiln.integrations.transformers._stored import find, holds_codes
from warpkiln.nn._quantized import QuantizedLinear
from warpkiln.nn._stored import Stored
from warpkiln.ops._fp8_gemm import fp8_gemm
from warpkiln.ops._gemm import gemm
from warpkiln.ops._quantize_fp8 import BLOCK
from warpkiln.ops._rms_norm import rms_norm, rms_norm_fp8


class Spread(NamedTuple):
    """A copy of scales that cannot be joined as they are, with a row for each output."""

    copy: Tensor
    source: Tensor
    rows: Tensor  # The row of `source` that each output takes.


class Product(NamedTuple):
    weight: Tensor | QuantizedWeight
    bias: Tensor | None
    spread: Spread | None = None

    def __call__(self, x: Tensor, **options: Any) -> Tensor:
        if isinstance(self.weight, QuantizedWeight):
            return self.weight.linear(x, self.bias, **options)
        return gemm(x, self.weight, trans_b=True, bias=self.bias, **options)

    def after_norm(
        self,
        norm: Any,
        x: Tensor,
        residual: Tensor | None = None,
        gate: Tensor | None = None,
        **options: Any,
    ) -> Tensor:
        weight, arguments = self.weight, (x, norm.weight, norm.variance_epsilon)
        extras: dict[str, Any] = {
            "residual": residual,
            "gate": gate,
            "group_size": group_size(norm),
        }
        if isinstance(weight, QuantizedWeight) and weight.format == FP8:
            a, a_scale = rms_norm_fp8(*arguments, **extras)
            codes, scales = weight.operands()
            return fp8_gemm(a, codes, a_scale, scales, bias=self.bias, out_dtype=x.dtype, **options)
        return self(rms_norm(*arguments, **extras), **options)

    def refresh(self) -> None:
        """Copy the scales again, since the model may have loaded others."""
        if self.spread:
            copy, source, rows = self.spread
            torch.index_select(source.view(torch.uint8), 0, rows, out=copy.view(torch.uint8))


def group_size(norm: Any) -> int | None:
    size: int | None = vars(norm).get("group_size")
    return size


def is_linear(module: Any) -> bool:
    plain = type(module) is torch.nn.Linear
    quantized = isinstance(module, torch.nn.Linear | QuantizedLinear) and holds_codes(module)
    return plain or quantized


def can_join(layers: Sequence[Any]) -> bool:
    return all(map(is_linear, layers)) and len({_kind(layer) for layer in layers}) == 1


def join(layers: Sequence[Any]) -> None:
    for parameters in zip(*map(_parameters, layers), strict=True):
        if not _are_adjacent(parameters):
            sizes = [parameter.numel() for parameter in parameters]
            with torch.inference_mode(parameters[0].is_inference()), torch.no_grad():
                parts = parameters[0].new_empty(sum(sizes)).split(sizes)
                for parameter, part in zip(parameters, parts, strict=True):
                    parameter.data = part.view(parameter.shape).copy_(parameter)


def are_joined(layers: Sequence[Any]) -> bool:
    parameters = map(_parameters, layers)
    return can_join(layers) and all(map(_are_adjacent, zip(*parameters, strict=True)))


def shares_scales(layers: Sequence[Any]) -> bool:
    """Whether their scales, one after another, are also the scales of the joined weight."""
    if (stored := _stored(layers[0])) is None or len(layers) == 1:
        return True
    if stored.format.has_global_scale:
        return False
    sizes = [(layer.out_features, *_grid(stored, layer)) for layer in layers]
    by_block = all(n == rows * BLOCK and columns > 1 for n, rows, columns in sizes)
    return by_block or all(n == rows for n, rows, _ in sizes)


def product_of(*layers: Any) -> Product:
    """Of one layer, or of several that are joined."""
    first, stored = layers[0], _stored(layers[0])
    if len(layers) == 1:
        return Product(stored.weight(first) if stored else first.weight, first.bias)
    n = sum(layer.out_features for layer in layers)
    bias = None if first.bias is None else _extend(first.bias, n, 1)[:, 0]
    if stored is None:
        return Product(_extend(first.weight, n, first.in_features), bias)
    _, codes, scales, factor = stored.weight(first)
    counts = [_grid(stored, layer)[0] for layer in layers]
    scales = _extend(scales, sum(counts), _grid(stored, first)[1])
    weight = QuantizedWeight(stored.format, _extend(codes, n, codes.shape[1]), scales)
    if shares_scales(layers):
        return Product(weight, bias)
    if factor is None:
        spread = _spread(layers, scales, counts)
        product = Product(weight._replace(scales=spread.copy), bias, spread)
    else:
        counts = [getattr(layer, stored.names[2]).numel() for layer in layers]
        spread = _spread(layers, _extend(factor, sum(counts), 1), counts)
        product = Product(weight._replace(global_scale=spread.copy[:, 0]), bias, spread)
    product.refresh()
    return product


def _spread(layers: Sequence[Any], source: Tensor, counts: Sequence[int]) -> Spread:
    """Each layer has `count` rows of `source`: one for each output, for each block, or for all."""
    index, start = [], 0
    for layer, count in zip(layers, counts, strict=True):
        n = layer.out_features
        step = 1 if count == n else n if count == 1 else BLOCK
        index.append(torch.arange(n, device=source.device) // step + start)
        start += count
    rows = torch.cat(index)
    return Spread(source.new_empty(len(rows), source.shape[1]), source, rows)


def _stored(layer: Any) -> Stored | None:
    if isinstance(layer, QuantizedLinear):
        return layer._stored
    return find(type(layer).__name__, layer, "weight") if holds_codes(layer) else None


def _grid(stored: Stored, layer: Any) -> tuple[int, ...]:
    return as_grid(getattr(layer, stored.scales).shape)


def _parameters(layer: Any) -> list[Tensor]:
    stored = _stored(layer)
    names = (*stored.names, "bias") if stored else ("weight", "bias")
    return [tensor for name in names if (tensor := getattr(layer, name)) is not None]


def _kind(layer: Any) -> tuple[Any, ...]:
    stored = _stored(layer)
    tensors = [(tensor.dtype, tensor.device) for tensor in _parameters(layer)]
    return stored, stored and _grid(stored, layer)[1], *tensors


def _are_adjacent(tensors: Sequence[Tensor]) -> bool:
    storage, end = tensors[0].untyped_storage().data_ptr(), tensors[0].data_ptr()
    for tensor in tensors:
        place = tensor.untyped_storage().data_ptr(), tensor.data_ptr()
        if place != (storage, end) or not tensor.is_contiguous():
            return False
        end += tensor.nbytes
    return True


def _extend(first: Tensor, rows: int, columns: int) -> Tensor:
    """A view of `first` and of what follows it in its buffer."""
    return first.detach().as_strided((rows, columns), (columns, 1))
