"""The parts of a generated call that Mamba's state update and its scan share."""

import math

import torch

from warpkiln._check.description import Call
from warpkiln._check.draws import FLOATS, Draw, Shape


def inputs(
    draw: Draw, lead: Shape, sizes: Shape, per_channel: bool, dtype: torch.dtype, mixed: bool
) -> Call:
    """All but the state and its indices. `sizes` are heads, dim, dstate and groups."""
    heads, dim, dstate, groups = sizes
    call: Call = {}
    own = dim if per_channel else 1
    stored = {name: draw.normal(*lead, heads, dim) for name in ("x", "z")}
    stored |= {name: draw.normal(*lead, groups, dstate) for name in ("B", "C")}
    stored |= {"dt": draw.normal(*lead, heads, own), "D": draw.normal(heads, own)}
    stored["dt_bias"] = draw.normal(heads, own) - 2
    stored["A"] = -0.1 - 2 * draw.uniform(heads, own, dstate if per_channel else 1)
    call["dt_softplus"] = not draw.flag("no_softplus", 0.15)
    if not call["dt_softplus"]:  # A step must then be positive already.
        stored |= {name: stored[name].abs() for name in ("dt", "dt_bias")}
    for name, tensor in stored.items():
        tensor = tensor.to(draw.choice(FLOATS) if mixed else tensor.dtype if name == "A" else dtype)
        if name in ("A", "dt", "D", "dt_bias"):
            last = (dim, dstate) if name == "A" else (dim,)
            tensor = tensor.expand(*tensor.shape[: -len(last)], *last)
        if name not in ("D", "z", "dt_bias") or not draw.flag(f"no_{name}", 0.3):
            call[name] = tensor
    out = draw.output(call["x"].shape, draw.option("out_dtype", [torch.float32, dtype, *FLOATS]))
    return call | {"out": out}


def slot_tables(draw: Draw, batch: int, shapes: dict[str, Shape]) -> tuple[int, Call]:
    """A number of slots, and index tensors of these shapes, which name none twice."""
    first = 0 if "state_batch_indices" in shapes else batch
    slots = first + sum(map(math.prod, shapes.values())) + draw.option("spare_slots", [2, 1, 0])
    free = draw.contents.sample(range(first, slots), slots - first)
    return slots, {
        name: draw.indices([free.pop() for _ in range(math.prod(shape))], slots, shape)
        for name, shape in shapes.items()
    }
