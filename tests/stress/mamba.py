"""Generated calls of the state update and of the convolution step."""

import math

import torch

import warpkiln as wk
from tests.ssu.calls import STATE_DTYPES, Shape, costed_plans, make_call
from tests.stress.draws import FLOATS, HALVES, unexpanded
from tests.stress.op import Op, nan_unless_finite, tensors_of
from warpkiln._check import mamba_bounds
from warpkiln._check.bounds import assert_within

_INPUTS = ("x", "dt", "A", "B", "C", "D", "z", "dt_bias")


def _indices_on_cpu(call):
    """The references read them one by one."""
    indices = {n: t for n, t in tensors_of(call).items() if t.dtype in (torch.int32, torch.int64)}
    return call | {name: tensor.cpu() for name, tensor in indices.items()}


def _changed(tensor, change):
    return change(unexpanded(tensor)).expand(tensor.shape)


def _shape(draw):
    odd, per_channel = draw.chance(0.2), draw.chance(0.25)
    groups = 1 if per_channel and not odd else draw.choice([1, 1, 2, 3, 8])
    heads = groups * (1 if per_channel and not odd else draw.size("heads", 6, least=1))
    dim = draw.size("dim", 2000 if heads == 1 else 160, 1 if odd else draw.choice([4, 16]))
    usual = [16, 16, 8, 64] if per_channel else [32, 64, 128, 128, 256, 40]
    dstate = draw.size("dstate", 300) if odd else draw.choice(usual)
    return Shape(heads, dim, dstate, groups, per_channel)


def _paging(draw, batch, tokens, plain):
    """Keywords under which no slot is written by one sequence and used by another."""
    keywords, columns = {}, 1 if plain or draw.chance(0.7) else draw.randint(1, 3)
    by_token = not plain and tokens > 1 and draw.chance(0.3)
    shapes = {}
    if columns > 1 or draw.chance(0.7):
        shapes["state_batch_indices"] = (batch, columns) if columns > 1 else (batch,)
    if by_token or draw.chance(0.25):
        shapes["dst_state_batch_indices"] = (batch, tokens) if by_token else (batch,)
    first = 0 if "state_batch_indices" in shapes else batch
    slots = first + sum(map(math.prod, shapes.values())) + draw.randint(0, 2)
    free = draw.contents.sample(range(first, slots), slots - first)
    for name, shape in shapes.items():
        keywords[name] = draw.indices([free.pop() for _ in range(math.prod(shape))], slots, shape)
    if columns > 1:
        accepted = draw.contents.choices(range(columns + 1), k=batch)
        keywords["num_accepted_tokens"] = draw.indices(accepted, columns + 1)
    keywords |= {"pad_slot_id": draw.choice([-1, -1, 0]), "slots": slots}
    return keywords | {"disable_state_update": draw.chance(0.1)}


def _history(draw, batch, tokens, is_tree):
    entries = batch + draw.randint(1, 2)
    keywords = {"history": (entries, tokens + draw.randint(0, 1))}
    if draw.chance(0.6):
        chosen = draw.contents.sample(range(entries), batch)
        keywords["intermediate_state_indices"] = draw.indices(chosen, entries)
    if is_tree:
        parents = draw.contents.choices(range(tokens), k=batch * tokens)
        keywords["retrieve_parent_token"] = draw.indices(parents, tokens, (batch, tokens))
    return keywords


def _state_update(draw):
    shape, plain = _shape(draw), draw.chance(0.5)
    form = draw.choice(["one", "one", "several"] if plain else ["one", "several", "ragged"])
    tokens = 1 if form == "one" else draw.size("tokens", 8 if plain else 12, least=1)
    batch = draw.size("batch", max(24 // tokens, 3))
    keywords, lead = _paging(draw, batch, tokens, plain), (batch, tokens)
    if form == "one":
        lead = (batch,)
    elif form == "ragged":
        lead = (batch * tokens // 2 + 1,)
        keywords["cu_seqlens"] = draw.indices(draw.rising(batch + 1, lead[0]), lead[0] + 1)
    if not plain and form != "one" and draw.chance(0.5):
        keywords |= _history(draw, batch, tokens, batch * shape.dim and draw.chance(0.5))
    dtype = draw.choice(HALVES if plain else FLOATS)
    state_dtype = draw.choice([torch.float32, dtype] if plain else STATE_DTYPES)
    if state_dtype in HALVES and draw.chance(0.3):
        keywords["rand_seed"] = [draw.contents.getrandbits(63)]
    call = make_call(draw.device, shape, lead, state_dtype, dtype, seed=draw.torch_seed, **keywords)

    call["out"] = draw.output(call["out"].shape, draw.choice([dtype, dtype, *FLOATS]))
    if draw.chance(0.15):  # With no softplus, a step must be positive already.
        call |= {name: _changed(call[name], torch.abs) for name in ("dt", "dt_bias")}
        call["dt_softplus"] = False
    if not plain and draw.chance(0.4):
        call |= {n: _changed(call[n], lambda t: t.to(draw.choice(FLOATS))) for n in _INPUTS}
    for name in ("D", "z", "dt_bias"):
        if draw.chance(0.3):
            del call[name]
    return call | {"batch_invariant": draw.chance(0.1)}


def _expect_state_update(call):
    def finite(tensor):
        """A poisoned element must not loosen the bound of the others."""
        return tensor.nan_to_num(0, 0, -30) if tensor.is_floating_point() else tensor

    call = _indices_on_cpu(call)
    want = mamba_bounds.exact(call)
    allowed = mamba_bounds.bounds(
        call | {name: finite(call[name]) for name in ("x", "dt", "state")},
        {name: finite(tensor) for name, tensor in want.items()},
    )

    def verify(call):
        for name, bound in allowed.items():
            got = call["out"] if name == "out" else mamba_bounds.decoded(call, name)
            print("checking", name)
            assert_within(nan_unless_finite(got), nan_unless_finite(want[name]), bound)

    return verify


def _convolution(draw):
    width = draw.choice([4, 4, 4, 1, 2, 3, 7])
    length = width - 1 + draw.choice([0, 0, 1, 5])
    batch, dim = draw.size("batch", 24), draw.size("dim", 3000, draw.choice([1, 8]))
    tokens = (draw.size("tokens", 12),) if draw.chance(0.4) else ()
    slots, usual = batch + draw.randint(0, 3), draw.choice(FLOATS)
    shapes = {"x": (batch, dim, *tokens), "conv_state": (slots, dim, length)}
    shapes |= {"weight": (dim, width), "bias": (dim,)}
    call = {
        name: draw.normal(*shape, dtype=draw.choice([usual] * 9 + FLOATS))
        for name, shape in shapes.items()
    }
    if draw.chance(0.3):
        call["bias"] = None
    if draw.chance(0.3):
        call["cache_seqlens"] = draw.indices(draw.rising(batch, 100), 101)
    if draw.chance(0.6):
        call["conv_state_indices"] = draw.indices(draw.contents.sample(range(slots), batch), slots)
    call |= {"activation": draw.choice([None, "silu"]), "pad_slot_id": draw.choice([-1, -1, 0])}
    return call | {"out": draw.output(shapes["x"], call["x"].dtype)}


def _expect_convolution(call):
    exact, bound, state = mamba_bounds.convolution(_indices_on_cpu(call))

    def verify(call):
        assert_within(nan_unless_finite(call["out"]), nan_unless_finite(exact), bound)
        torch.testing.assert_close(call["conv_state"], state, rtol=0, atol=0, equal_nan=True)

    return verify


MAMBA = [
    Op(
        "selective_state_update",
        wk.selective_state_update,
        _state_update,
        _expect_state_update,
        ("x", "dt", "state"),
        tuple(mamba_bounds.WRITTEN),
        costed_plans,
    ),
    Op(
        "causal_conv1d_update",
        wk.causal_conv1d_update,
        _convolution,
        _expect_convolution,
        ("x", "conv_state", "weight", "bias"),
        ("out", "conv_state"),
    ),
]
