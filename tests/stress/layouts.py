"""Makes the tensors of a valid call awkward: poisoned, expanded, strided and misaligned."""

import math

import torch

from tests.support.tensors import LAYOUTS, Guarded, bits, layout_of
from warpkiln._check.description import tensors_of
from warpkiln._check.draws import FLOATS, unexpanded


def poison(draw, tensor):
    """Put NaN or an infinity in a few places."""
    tensor = unexpanded(tensor)
    for _ in range(draw.form.randint(1, 3) if tensor.numel() else 0):
        at = tuple(draw.choice([0, size - 1, draw.form.randrange(size)]) for size in tensor.shape)
        if tensor.dtype in (*FLOATS, torch.float8_e5m2) and draw.chance(0.5):
            tensor[at] = draw.choice([math.inf, -math.inf])
        else:
            bits(tensor)[at] = 255 if tensor.itemsize == 1 else -1


def place(draw, tensor, awkward):
    """A copy between guard bands, and the guard. Expanded dimensions stay expanded."""
    if not tensor.dim():
        copy, guard = place(draw, tensor[None], awkward)
        return copy[0], guard
    stored = unexpanded(tensor)
    order, layout = list(range(stored.dim())), draw.choice(["contiguous", "padded"])
    offset = draw.choice([0, 0, 16]) // stored.itemsize
    if awkward:
        layout, offset = draw.choice(LAYOUTS), draw.choice([0, 0, 0, 1, 2, 4, 8])
        if draw.chance(0.3):
            draw.form.shuffle(order)
    sizes = [stored.shape[dim] for dim in order]
    strides, start = layout_of(layout, sizes)
    if layout != "transposed" and strides[0] * sizes[0] > max(4 * stored.numel(), 1 << 24):
        strides, start = layout_of("contiguous", sizes)  # Gaps in short dimensions multiply.
    strides = [strides[order.index(dim)] for dim in range(stored.dim())]
    guard = Guarded(stored.shape, stored.dtype, stored.device, strides, start + offset)
    bits(guard.tensor).copy_(bits(stored))
    return guard.tensor.expand(tensor.shape), guard


def roughen(draw, op, call):
    """Poisons, expands and moves the call's tensors. Returns the guards of those that it writes."""
    written = op.written(call)
    poisonable = [name for name in op.poisonable if call.get(name) is not None]
    # An int16 state cannot hold what a NaN would make of it.
    if draw.chance(0.2) and all(call[name].dtype != torch.int16 for name in written):
        poison(draw, call[draw.choice(poisonable)])
    name = draw.choice([name for name in poisonable if name not in written] or ["x"])
    if draw.chance(0.1) and call[name].numel() > 1 and call[name] is not call.get("out"):
        dim = draw.form.randrange(call[name].dim())
        call[name] = call[name].narrow(dim, 0, 1).expand_as(call[name])

    share, in_place = draw.choice([0, 0.15, 0.15, 0.8]), call.get("acc", ...) is call.get("out")
    guards = {}
    for name, tensor in tensors_of(call).items():
        call[name], guards[name] = place(draw, tensor, draw.chance(share))
    if in_place:
        call["acc"] = call["out"]
    return [guards[name] for name in written]


def describe(call):
    def one(value):
        if not torch.is_tensor(value):
            return repr(value)
        text = f"{value.dtype} {tuple(value.shape)} strides {value.stride()}"
        text += f" at {value.data_ptr() % 256} mod 256 on {value.device}"
        is_index = value.dtype in (torch.int32, torch.int64) and value.numel() <= 64
        return f"{text} {value.tolist()}" if is_index else text

    return "\n".join(f"  {name}: {one(value)}" for name, value in call.items() if value is not None)
