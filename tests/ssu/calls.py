"""Builds calls of the state update, and holds every plan for a call to float64."""

import math
from typing import NamedTuple

import torch

import warpkiln as wk
from tests.support.tensors import guarded, placed
from warpkiln import _C
from warpkiln._check.mamba_bounds import STORED as STORED
from warpkiln._check.mamba_bounds import WRITTEN, bounds, decoded, exact

FLOATS = [torch.float32, torch.bfloat16, torch.float16]
STATE_DTYPES = [*FLOATS, torch.int16]


class Shape(NamedTuple):
    heads: int
    dim: int
    dstate: int
    groups: int
    per_channel: bool = False  # As in Mamba-1, where A, dt, D and dt_bias are not expanded.

    def __str__(self):
        return "x".join(map(str, self[:4])) + "-per-channel" * self.per_channel


MODELS = {
    "jamba": Shape(1, 8192, 16, 1, per_channel=True),
    "mamba2-130m": Shape(24, 64, 128, 1),
    "nemotron-3-nano": Shape(64, 64, 128, 8),
    "nemotron-h": Shape(128, 64, 128, 8),
    "nemotron-nano-v2": Shape(128, 80, 128, 8),
    "falcon-h1": Shape(24, 128, 256, 1),
}
SMALL = Shape(4, 48, 64, 2)  # Every variant serves it, and tiles end inside heads and groups.
SMALL_MAMBA1 = Shape(1, 200, 16, 1, per_channel=True)


def random_cache(shape, dtype, device):
    """Stored states and their scales, or None for the scales of a float dtype."""
    if dtype != torch.int16:
        return torch.randn(shape, device=device).to(dtype), None
    values = torch.randint(-32767, 32768, shape, dtype=dtype, device=device)
    return values, (torch.rand(shape[:-1], device=device) + 0.5) / 16384


def make_call(
    device,
    shape=SMALL,
    lead=(3,),
    state_dtype=torch.float32,
    dtype=torch.bfloat16,
    *,
    slots=None,
    history=None,
    seed=0,
    **keywords,
):
    """Keyword arguments as a model passes them. Lists among `keywords` become int32 tensors.

    `history` is the (entries, steps) of the intermediate states.
    """
    print("seed", seed)
    torch.manual_seed(seed)
    heads, dim, dstate, groups, per_channel = shape

    def random(*sizes):
        return placed(torch.randn(sizes, device=device).to(dtype))

    def by_head(*sizes):
        return random(*sizes, dim if per_channel else 1).expand(*sizes, dim)

    widths = [heads * dim, groups * dstate, groups * dstate]
    x, B, C = random(*lead, sum(widths)).split(widths, -1)
    rates = torch.rand((heads, dim, dstate) if per_channel else (heads, 1, 1), device=device)
    bias = random(heads, dim if per_channel else 1) - 2
    call = {
        "x": x.unflatten(-1, (heads, dim)),
        "dt": by_head(*lead, heads),
        "A": (-0.1 - 2 * rates).expand(heads, dim, dstate),
        "B": B.unflatten(-1, (groups, dstate)),
        "C": C.unflatten(-1, (groups, dstate)),
        "D": by_head(heads),
        "z": random(*lead, heads, dim),
        "dt_bias": bias.expand(heads, dim),
        "dt_softplus": True,
        "out": torch.zeros(*lead, heads, dim, device=device),  # float32 hides no error.
    }
    sizes = (lead[0] if slots is None else slots, heads, dim, dstate)
    call["state"], call["state_scale"] = random_cache(sizes, state_dtype, device)
    if history:
        stored = random_cache((*history, heads, dim, dstate), state_dtype, device)
        call["intermediate_states_buffer"], call["intermediate_state_scales"] = stored
    for name, value in keywords.items():
        dtype = torch.int64 if name == "rand_seed" else torch.int32
        call[name] = (
            torch.tensor(value, dtype=dtype, device=device) if type(value) is list else value
        )
    return {name: value for name, value in call.items() if value is not None}


def costed_plans(call, facts):
    """(label, cost) of each way to run the call on a GPU with these facts."""
    defaults = {"pad_slot_id": -1, "dt_softplus": False, "disable_state_update": False}
    call = {**defaults, "batch_invariant": False, **call}
    schema = torch.ops.warpkiln.selective_state_update.default._schema
    return _C.selective_state_update_plans(facts, *(call.get(a.name) for a in schema.arguments))


def plans(call):
    """Every value of `kernel` worth running: the planner's choice, and each schedule."""
    if not call["state"].is_cuda:
        return [None]
    return [None, *(label for label, _ in costed_plans(call, _C.device_facts(0)))]


def run_each_plan(call):
    """Run the call once for each plan from the same state, and yield the plan after each."""
    saved = {name: call[name].clone() for name in WRITTEN if name in call}
    for kernel in plans(call):
        for name, value in saved.items():
            call[name].copy_(value)
        call["out"].fill_(math.nan)
        wk.selective_state_update(**call, kernel=kernel)
        yield kernel


def check(call, **layouts):
    """Every plan must write each element within its bound, and leave the others as they were.

    What it writes is first put between guard bands, in these layouts. Returns the variants run.
    """
    guards = []
    for name in call.keys() & WRITTEN:
        tensor = call[name]
        guards.append(
            guarded(tensor.shape, tensor.dtype, tensor.device, layouts.get(name, "contiguous"))
        )
        call[name] = guards[-1].tensor.copy_(tensor)
    want = exact(call)
    allowed = bounds(call, want)
    wrong = {}  # Counted on the device, so that the plans run with no wait between them.
    for kernel in run_each_plan(call):
        for name, bound in allowed.items():
            got = call["out"].double() if name == "out" else decoded(call, name)
            wrong[kernel, name] = (~((got - want[name]).abs() <= bound)).sum()
    counts = zip(wrong, torch.stack(list(wrong.values())).tolist(), strict=True)
    assert not {key: count for key, count in counts if count}, "elements out of bounds"
    for guard in guards:
        guard.assert_bands_intact()
    return {kernel.partition(":")[0] for kernel, _ in wrong if kernel}
