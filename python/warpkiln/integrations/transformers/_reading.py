"""What a checkpoint's tensors for one weight are, in the words of each publisher."""

import math
import re
from collections.abc import Container
from itertools import accumulate, pairwise
from typing import NamedTuple

import torch

from warpkiln._weight import Format, as_grid, identify
from warpkiln.integrations.transformers._checkpoint import Checkpoint
from warpkiln.integrations.transformers._layout import DIVISOR, meant_dtype
from warpkiln.integrations.transformers._locating import Spot
from warpkiln.integrations.transformers._stored import EXPECTED_FORMATS
from warpkiln.ops._mx_gemm import as_rows
from warpkiln.ops._quantize_fp8 import BLOCK

PACKED = ("_packed", "_blocks")
# What the key of a weight's scales adds to the weight's, and what the layer's parameter adds.
_SCALES = {
    "_scale_inv": "_scale_inv",
    "_scale": "_scale",
    "_scales": "_scales",
    "_weight_scale": "_scale",  # ModelOpt's stacked experts.
}
_SCALES_IN_PLACE_OF_WEIGHT = (".scale", ".qscale_weight")  # DeepSeek-V4's and Mistral's.
_GLOBAL_SCALES = ("_scale_2", "_weight_scale_2", DIVISOR)
# We scale activations as they come, and transformers keeps its cache in 16 bits.
_UNUSED = re.compile(
    r"[._](input|input_global|output|activation|q|k|v|kv|prob)_scale$|\.qscale_act$"
)


class Found(NamedTuple):
    """A tensor that holds a weight's values or codes, or a part of them."""

    key: str
    stem: str  # The key that it would have in 16 bits.
    spot: Spot
    quantized: bool


class Reading(NamedTuple):
    scales: tuple[str, ...]  # Their key, and that of any global scale.
    format: Format
    grid: tuple[int, ...]
    suffixes: tuple[str, ...]


def read(
    checkpoint: Checkpoint,
    found: Found,
    shape: tuple[int, ...],
    transposed: bool,
    taken: Container[str],
) -> Reading | None:
    """Check a weight that should have `shape`, as `(..., N, K)`. None if it is not quantised."""
    name, headers = checkpoint.name, checkpoint.headers
    codes = headers[found.key]
    codes = codes.mT if transposed and codes.dim() > 1 else codes
    has = f"{name} has {checkpoint.describe(found.key)}"
    wanted = (*shape[:-2], shape[-1], shape[-2]) if transposed else shape
    if not found.quantized:
        for key in _scale_keys(found.stem):
            if key in headers and key not in taken:
                raise ValueError(f"{has} beside {key}, expected codes or else no scales")
        if codes.shape != shape:
            raise ValueError(f"{has}, expected {wanted} by its config.json")
        return None

    if codes.element_size() > 1:
        raise NotImplementedError(f"{has}, expected {EXPECTED_FORMATS}")
    key, suffix = _find_scales(checkpoint, found)
    scales, codes, experts = headers[key], as_rows(codes), len(shape) - 2
    if codes.dim() != len(shape) or codes.shape[:-1] != shape[:-1]:
        raise ValueError(f"{has}, expected the codes of {wanted} values by its config.json")
    if scales.numel() == 1:
        grid: tuple[int, ...] = (1, 1)
    elif scales.shape[:experts] == shape[:-2]:
        grid = as_grid(scales.shape[experts:])
        grid = grid[::-1] if transposed and scales.dim() == len(shape) else grid
    else:
        grid = ()
    format = identify(codes, meant_dtype(scales.dtype), grid)
    if format is None:
        raise NotImplementedError(
            f"{has} with {checkpoint.describe(key)}, expected {EXPECTED_FORMATS}"
        )
    if codes.shape[-1] * format.values_per_byte != shape[-1]:
        raise ValueError(f"{has}, expected the codes of {wanted} values by its config.json")
    suffixes = found.key.removeprefix(found.stem), suffix
    if not format.has_global_scale:
        return Reading((key,), format, grid, suffixes)
    keys = key, _find_global_scale(checkpoint, found, shape[:-2])
    return Reading(keys, format, grid, (*suffixes, f"{suffix}_2"))


def cut_into_chunks(checkpoint: Checkpoint, found: Found, sizes: list[int]) -> list[str]:
    """Name each layer's rows of a fused weight as the model does. Returns the keys it touched."""
    suffixes = {found.key: found.key.removeprefix(found.stem)}
    others = _scale_keys(found.stem) | {found.stem + suffix: suffix for suffix in _GLOBAL_SCALES}
    suffixes.update((key, suffix) for key, suffix in others.items() if key in checkpoint.headers)
    cuts, keys = [0, *accumulate(sizes)], []
    for key, suffix in suffixes.items():
        header = checkpoint.headers[key]
        step = 1 if key == found.key or header.shape[:1] == (cuts[-1],) else BLOCK
        ends = [-(-cut // step) for cut in cuts]
        shared = header.numel() == 1
        if not shared and (len(header) != ends[-1] or any(cut % step for cut in cuts[:-1])):
            raise NotImplementedError(
                f"{checkpoint.name} has {checkpoint.describe(key)}, expected it to divide between"
                f" layers of {sizes} rows"
            )
        for target, (first, end) in zip(found.spot.chunks, pairwise(ends), strict=True):
            checkpoint.add_slice(target + suffix, key, ... if shared else slice(first, end))
            keys += [key, target + suffix]
    return keys


def carried_keys(checkpoint: Checkpoint, rest: list[str], used: set[str]) -> list[str]:
    """Those of `rest` that may go unused. Any other beside codes would change their meaning."""
    layers = {key.rpartition(".")[0] for key in used if checkpoint.headers[key].element_size() == 1}
    carried = []
    for key in rest:
        zeros = key.endswith("_zero_point") and not checkpoint.read(key).float().any()
        if zeros or _UNUSED.search(key):
            carried.append(key)
        elif key.rpartition(".")[0] in layers:
            raise ValueError(
                f"{checkpoint.name} has {checkpoint.describe(key)}, which the layer has no use for"
            )
    return carried


def _scale_keys(stem: str) -> dict[str, str]:
    keys = {stem + stored: held for stored, held in _SCALES.items()}
    if stem.endswith(".weight"):
        layer = stem.removesuffix(".weight")
        keys.update((layer + leaf, "_scale_inv") for leaf in _SCALES_IN_PLACE_OF_WEIGHT)
    return keys


def _find_scales(checkpoint: Checkpoint, found: Found) -> tuple[str, str]:
    headers, spot, keys = checkpoint.headers, found.spot, _scale_keys(found.stem)
    for key, suffix in keys.items():
        if key in headers:
            return key, suffix
    # Under transformers 5.27, warpkiln 0.1.0 saved single experts beside stacked scales.
    experts = found.stem.rpartition(f".{spot.expert}.")[0]
    for suffix in _SCALES if spot.expert is not None else ():
        stacked = f"{experts}.{spot.target.rpartition('.')[2]}{suffix}"
        shape = headers[stacked].shape if stacked in headers else ()
        if len(shape) == 3 and shape[0] > (spot.expert or 0) and shape[1] % spot.parts == 0:
            rows = shape[1] // spot.parts
            index = spot.expert, slice(spot.part * rows, (spot.part + 1) * rows)
            checkpoint.add_slice(found.stem + suffix, stacked, index)
            return found.stem + suffix, _SCALES[suffix]
    # Name the key as the checkpoint names its other scales.
    leaves = {key.rpartition(".")[2] for key in headers}
    key = next((key for key in keys if key.rpartition(".")[2] in leaves), f"{found.stem}_scale")
    raise ValueError(f"{checkpoint.name} lacks {key}, expected it beside {found.key}")


def _find_global_scale(checkpoint: Checkpoint, found: Found, experts: tuple[int, ...]) -> str:
    name, headers = checkpoint.name, checkpoint.headers
    key = next((found.stem + end for end in _GLOBAL_SCALES if found.stem + end in headers), None)
    if key is None:
        key = found.stem + (_GLOBAL_SCALES[0] if found.key == found.stem else DIVISOR)
        raise ValueError(f"{name} lacks {key}, expected it beside {found.key}")
    header = headers[key]
    each = header.shape[:1] == experts and header.numel() == math.prod(experts)
    if header.dtype != torch.float32 or not (each or header.numel() == 1):
        raise ValueError(
            f"{name} has {checkpoint.describe(key)}, expected one float32 for a matrix"
        )
    return key
