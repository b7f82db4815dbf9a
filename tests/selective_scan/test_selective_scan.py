"""The scan against float64, under each kernel, with and without a second pass."""

import collections
import functools
import math

import pytest
import torch

import warpkiln as wk
from tests.support.devices import DEVICES
from tests.support.tensors import LAYOUTS, assert_same_bits, assert_within, placed
from warpkiln import _C
from warpkiln._check import scan_bounds
from warpkiln._check.descriptions import OPS
from warpkiln._check.draws import Draw, unexpanded

SCAN = OPS["selective_scan"]
BY_TOKEN = ("x", "dt", "B", "C", "z", "out")
pytestmark = pytest.mark.parametrize("device", DEVICES)


@pytest.fixture(params=["gated", "plain"])
def make_call(request, device):
    """Hopper's kernel takes only the plain form, which has no z, and a bfloat16 output."""
    return functools.partial(new_call, device, plain=request.param == "plain")


def new_call(device, offsets=None, **pins):
    """Two groups of one head, a float32 state and output, and slow decays, unless pinned."""
    pins = {"batch": 2, "heads": 1, "dim": 32, "columns": 64, "tokens": 100} | pins
    if offsets:
        pins |= {"ragged": True, "batch": len(offsets) - 1}
        pins["tokens"] = 2 * max(offsets) // pins["batch"] + 8
    call = SCAN.make(Draw(0, device, usual=True, **pins))
    if offsets:
        call["cu_seqlens"] = torch.tensor(offsets, device=device)
    return call


def kernels_for(call):
    """The planner's choice, and each kernel's first and last schedule of each kind."""
    if not call["x"].is_cuda:
        return [None]
    kernels = [None]
    for labels in SCAN.schedules(call, _C.device_facts(0)).values():
        kinds = collections.defaultdict(list)
        for label in labels:
            layout = label.partition(",")[0] if label.startswith("simt") else None
            kinds["splits=1," in label, label.partition("cluster=")[2], layout].append(label)
        kernels += [some[end] for some in kinds.values() for end in (0, -1)]
    return list(dict.fromkeys(kernels))


def run(call, kernel=None):
    after = call | {name: call[name].clone() for name in ("state", "out")}
    wk.selective_scan(**after, kernel=kernel)
    return after


def check(call):
    """The portable kernel is held to float32's bound, whatever the dtypes."""
    want = scan_bounds.exact(call)
    allowed = {cores: scan_bounds.bounds(call, want, cores) for cores in {False, uses_cores(call)}}
    for kernel in kernels_for(call):
        print("kernel", kernel)
        after = run(call, kernel)
        for name, bound in allowed[uses_cores(call, kernel)].items():
            assert_within(after[name], want[name], bound)


def uses_cores(call, kernel=None):
    portable = not call["x"].is_cuda or (kernel or "").startswith("simt")
    return not portable and scan_bounds.may_use_tensor_cores(call)


@pytest.mark.parametrize(
    ("dim", "dstate"),
    [
        (64, 128),
        (80, 128),
        (128, 256),
        (24, 16),
        (136, 72),
        (5, 37),
        (8, 500),
        (40, 512),
        (24, 264),
    ],
)
def test_mamba2(make_call, dim, dstate):
    check(make_call(dim=dim, columns=dstate, batch=1, tokens=130))


@pytest.mark.parametrize("dstate", [128, 200, 328])
def test_more_chunks_than_stages(make_call, dstate):
    options = {"keeps_chunks": True, "chunk_size": 128, "chunks": 5, "groups": 1, "dim": 8}
    check(make_call([0, 800], columns=dstate, **options))


@pytest.mark.parametrize("dstate", [0, 3, 16, 32, 64, 130, 512])
def test_mamba1(device, dstate):
    check(new_call(device, per_channel=True, dim=100 if dstate < 100 else 20, columns=dstate))


@pytest.mark.parametrize("tokens", [0, 1, 31, 32, 33, 64, 290])
def test_lengths(make_call, tokens):
    check(make_call(tokens=tokens))


@pytest.mark.parametrize("state_dtype", [torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32], ids=str)
def test_dtypes(device, dtype, state_dtype):
    check(new_call(device, dtype=dtype, out_dtype=dtype, state_dtype=state_dtype, tokens=70))


def test_no_optional_arguments(make_call):
    check(make_call(no_D=True, no_z=True, no_dt_bias=True, no_softplus=True, unpaged=True))


def test_dt_limit(make_call):
    call = make_call(dt_limit=(0.05, 0.3), limited=True)
    check(call)
    assert not torch.equal(run(call)["out"], run(call | {"dt_limit": None})["out"])


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("names", [("x", "B", "C", "state"), ("z", "out")], ids="-".join)
def test_strides(make_call, names, layout):
    call = make_call(tokens=40)
    call |= {name: placed(call[name], layout) for name in names if name in call}
    verify = SCAN.expect(call)
    wk.selective_scan(**call)
    verify(call)


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize("offsets", [[0, 200, 201, 201, 330], [7, 150, 20, -1, 260]], ids=str)
def test_ragged_paged_sequences(make_call, offsets, per_channel):
    options = dict.fromkeys(("moves", "keeps_chunks", "some_fresh"), True)
    call = make_call(offsets, per_channel=per_channel, chunks=5, chunk_size=64, **options)
    call["state_batch_indices"][1] = -1
    check(call)


def test_many_sequences(make_call):
    offsets = list(range(600))
    offsets[300] = 0
    call = make_call(offsets, dim=8, columns=8, groups=1)
    verify = SCAN.expect(call)
    verify(run(call))


@pytest.mark.parametrize("per_channel", [False, True])
def test_small_integers_are_exact(make_call, per_channel):
    """The bound is relative to sums of magnitudes, which could hide one wrong term."""
    call = make_call(per_channel=per_channel, columns=128, tokens=200, no_z=True)
    for name in ("x", "B", "C", "state", "D"):
        values = unexpanded(call[name])
        values.copy_(torch.randint_like(values, -1, 2))
    unexpanded(call["dt"]).copy_(torch.randint_like(unexpanded(call["dt"]), 0, 3))
    unexpanded(call["A"]).zero_()
    call |= {"dt_bias": None, "dt_softplus": False}
    want = scan_bounds.exact(call)
    for kernel in kernels_for(call):
        after = run(call, kernel)
        for name, exact in want.items():
            assert torch.equal(after[name], exact.to(after[name].dtype)), kernel


@pytest.mark.parametrize("rate", [0, -1e-9, -1e4, -1e30, -math.inf])
def test_heads_that_forget_never_or_at_once(make_call, rate):
    call = make_call([0, 33, 300])
    unexpanded(call["A"])[0] = rate
    assert scan_bounds.exact(call)["out"].isfinite().all()
    check(call)


def test_one_huge_step_does_not_swamp_the_others(make_call):
    call = make_call(rate=1)
    unexpanded(call["dt"])[:, 3::32] = 1e7
    call["x"][:, 3::32] = 0
    want = scan_bounds.exact(call)["out"]
    for kernel in kernels_for(call):
        assert (run(call, kernel)["out"] - want).norm() < 2**-7 * want.norm(), kernel


def test_float16_inputs_may_build_a_state_beyond_their_range(device):
    call = new_call(device, dtype=torch.float16)
    call["state"] *= 1e6
    check(call)


def test_a_fresh_sequence_ignores_what_its_slot_holds(make_call):
    call = make_call(unpaged=True, spare_slots=0)
    zeroed = call | {"state": torch.zeros_like(call["state"])}
    call["state"].fill_(math.nan)
    call["has_initial_state"] = torch.zeros(2, dtype=torch.bool, device=call["x"].device)
    for kernel in kernels_for(call):
        for name in ("out", "state"):
            assert torch.equal(run(call, kernel)[name], run(zeroed, kernel)[name])


def test_a_nan_stays_in_its_sequence(make_call):
    call = make_call([0, 70, 150, 200], unpaged=True)
    poisoned = call | {name: call[name].clone() for name in ("x", "B", "C")}
    for name in ("x", "B", "C"):
        poisoned[name][70:150] = math.nan
    for kernel in kernels_for(call):
        clean, got = run(call, kernel), run(poisoned, kernel)
        assert got["out"][70:150].isnan().all()
        assert_same_bits(got["out"][:70], clean["out"][:70])
        assert_same_bits(got["out"][150:], clean["out"][150:])
        assert_same_bits(got["state"][::2], clean["state"][::2])


@pytest.mark.parametrize("then", [wk.selective_scan, wk.selective_state_update])
def test_a_second_call_continues_the_first(make_call, then):
    call = make_call(tokens=90)
    verify = SCAN.expect(call)
    names = call.keys() & BY_TOKEN
    wk.selective_scan(**call | {name: call[name][:, :83] for name in names})
    then(**call | {name: call[name][:, 83:] for name in names})
    verify(call)


def test_a_kept_chunk_is_the_state_of_its_prefix(device):
    call = new_call(device, keeps_chunks=True, chunk_size=64, tokens=150, dtype=torch.float32)
    slots, kept = call["chunk_state_indices"].long(), run(call)["state"]
    prefix = {name: call[name][:, :128] for name in BY_TOKEN} | {"chunk_state_indices": None}
    final = run(call | prefix)["state"][call["state_batch_indices"].long()]
    torch.testing.assert_close(kept[slots[:, 1]], final)
    assert torch.equal(kept[slots[:, 2]], call["state"][slots[:, 2]])


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        (lambda c: {"dt_limit": (1.0, 0.0)}, ValueError, r"dt_limit is \(1, 0\)"),
        (lambda c: {"dt_limit": (math.nan, 1.0)}, ValueError, "dt_limit is"),
        (lambda c: {"dt_limit": 1.0}, TypeError, "dt_limit is 1.0"),
        (lambda c: {"chunk_size": None}, ValueError, "chunk_size is None"),
        (lambda c: {"chunk_size": 48}, ValueError, "chunk_size is 48"),
        (lambda c: {"chunk_size": 0}, ValueError, "chunk_size is 0"),
        (lambda c: {"state": c["state"].short()}, TypeError, "state"),
        (lambda c: {"has_initial_state": c["state_batch_indices"]}, TypeError, "has_initial_state"),
        (lambda c: {"chunk_state_indices": c["chunk_state_indices"][:1]}, ValueError, "chunk_st"),
        (lambda c: {n: c[n][0] for n in BY_TOKEN}, ValueError, "since cu_seqlens is None"),
        (lambda c: new_call(c["x"].device.type, columns=513), ValueError, "at most 512"),
    ],
)
def test_bad_input_leaves_the_state(device, change, error, message):
    call = new_call(device, keeps_chunks=True, tokens=4)
    call |= change(call)
    before = call["state"].clone()
    with pytest.raises(error, match=message):
        wk.selective_scan(**call)
    assert torch.equal(call["state"], before)
