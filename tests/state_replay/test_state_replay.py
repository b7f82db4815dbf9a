"""The replayed step against float64, and against the plain update over many tokens."""

import math

import pytest
import torch

import warpkiln as wk
from tests.support.devices import DEVICES
from tests.support.tensors import LAYOUTS, assert_same_bits, assert_within, placed
from warpkiln._check import mamba_bounds
from warpkiln._check.descriptions import OPS
from warpkiln._check.draws import Draw

REPLAY = OPS["selective_state_replay"]
CACHES = ("x_cache", "dt_cache", "B_cache")
pytestmark = pytest.mark.parametrize("device", DEVICES)


def make_call(device, seqlens=(0, 6, 15), version=0, **pins):
    pins = {"batch": len(seqlens), "heads": 2, "dim": 16} | pins
    call = REPLAY.make(Draw(0, device, version, usual=True, **pins))
    return call | {"cache_seqlens": torch.tensor(seqlens, device=device)}


def check(call):
    verify = REPLAY.expect(call)
    wk.selective_state_replay(**call)
    verify(call)


def flush(call):
    names = ("state", "A", "state_batch_indices", "cache_seqlens", *CACHES)
    wk.flush_state_replay(**{name: call[name] for name in names})


@pytest.mark.parametrize("window", [1, 2, 5, 16])
def test_every_place_in_the_window(device, window):
    check(make_call(device, [*range(window), window, -3, 2**40 + 3], window=window, groups=1))


@pytest.mark.parametrize(
    ("dim", "dstate"), [(64, 128), (80, 128), (128, 256), (8, 16), (24, 132), (5, 37), (9, 0)]
)
def test_sizes(device, dim, dstate):
    check(make_call(device, dim=dim, columns=dstate, heads=3))


@pytest.mark.parametrize("state_dtype", [torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32], ids=str)
def test_dtypes(device, dtype, state_dtype):
    check(make_call(device, dtype=dtype, out_dtype=dtype, state_dtype=state_dtype))


def test_optional_arguments(device):
    check(make_call(device, no_D=True, no_z=True, no_dt_bias=True, no_softplus=True, unpaged=True))
    call = make_call(device)
    check(call | {"D": call["D"][:, 0], "flush": torch.tensor([True, True, False], device=device)})


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("names", [("x", "B", "C", "z", "out"), ("state", *CACHES)], ids="-".join)
def test_strides(device, names, layout):
    call = make_call(device)
    check(call | {name: placed(call[name], layout) for name in names})


def test_padding(device):
    slots = torch.tensor([-1, 0, 1, 2**32 + 2], device=device)
    call = make_call(device, (3, 15, 15, 3), pad_slot_id=0) | {"state_batch_indices": slots}
    check(call)
    assert call["out"].flatten(1).any(1).tolist() == [False, False, True, False]


@pytest.mark.parametrize("rate", [0, -1e-9, -1e4, -math.inf])
def test_heads_that_forget_never_or_at_once(device, rate):
    call = make_call(device)
    verify = REPLAY.expect(call | {"A": call["A"].new_full((4,), max(rate, -1e4))})
    wk.selective_state_replay(**call | {"A": call["A"].new_full((4,), rate)})
    assert call["out"].isfinite().all()
    verify(call)


def test_many_steps_and_a_flush_keep_the_bound_of_the_plain_update(device):
    """The caches start as NaN, and one sequence is also flushed along the way."""
    tokens, by_token = 21, ("x", "dt", "B", "C", "z", "out")
    steps = [make_call(device, (0, 0), t, columns=32, window=8) for t in range(tokens)]
    call = steps[0]
    plain = {name: torch.stack([step[name] for step in steps], 1) for name in by_token}
    plain |= {name: call[name] for name in ("state", "D", "dt_softplus", "state_batch_indices")}
    plain["dt"] = plain["dt"][..., None].expand_as(plain["x"])
    plain["dt_bias"] = call["dt_bias"][:, None].expand_as(call["D"])
    plain["A"] = call["A"][:, None, None].expand_as(call["state"][0])
    want = mamba_bounds.exact(plain)
    allowed = mamba_bounds.bounds(plain, want)

    for name in CACHES:
        call[name].fill_(math.nan)
    for t, step in enumerate(steps):
        flushed = torch.tensor([t == 2, False], device=device)
        out = wk.selective_state_replay(**call | {n: step[n] for n in by_token}, flush=flushed)
        assert_within(out, want["out"][:, t], allowed["out"][:, t])
        call["cache_seqlens"].add_(1).masked_fill_(flushed, 0)
    flush(call)
    assert_within(call["state"], want["state"], allowed["state"])


def test_a_flush_with_nothing_cached_changes_nothing(device):
    call = make_call(device, (0, 16))
    call["A"][0] = -math.inf
    before = call["state"].clone()
    flush(call)
    assert_same_bits(call["state"], before)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        (lambda c: {"x_cache": c["x_cache"].float()}, TypeError, "x_cache"),
        (lambda c: {"dt_cache": c["dt_cache"].half()}, TypeError, "dt_cache"),
        (lambda c: {"B_cache": c["B_cache"][:, :, :8]}, ValueError, "B_cache has shape"),
        (lambda c: {"dt": c["x"]}, ValueError, r"dt has shape .*\(batch, heads\)"),
        (lambda c: {"flush": c["cache_seqlens"]}, TypeError, "flush"),
        (lambda c: {"dt_cache": c["state"][:, :, 0, :16]}, ValueError, "dt_cache"),
        (lambda c: make_call(c["x"].device.type, window=17), ValueError, "window of 17"),
        (lambda c: make_call(c["x"].device.type, window=0), ValueError, "window of 0"),
    ],
)
def test_bad_input_leaves_the_state(device, change, error, message):
    call = make_call(device)
    call |= change(call)
    before = call["state"].clone()
    with pytest.raises(error, match=message):
        wk.selective_state_replay(**call)
    assert torch.equal(call["state"], before)


def test_a_flush_names_its_bad_argument(device):
    call = make_call(device)
    with pytest.raises(ValueError, match="B_cache has shape"):
        flush(call | {"B_cache": call["B"]})
