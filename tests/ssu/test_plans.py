"""Which kernel the planner picks, asked with CPU tensors about GPUs that need not be present."""

import random
import re

import pytest
import torch

import warpkiln as wk
from tests.ssu.calls import MODELS, SMALL, STATE_DTYPES, Shape, costed_plans, make_call
from tests.support.devices import A100, H100
from warpkiln import _C

BUILT = set(wk.kernels("selective_state_update"))
B200 = _C.DeviceFacts(100, 148, 232448, 233472, 126 << 20, 8000)
RTX_5090 = _C.DeviceFacts(120, 170, 101376, 102400, 96 << 20, 1792)
FUTURE = _C.DeviceFacts(150, 200, 232448, 233472, 200 << 20, 16000)


def problem(shape, batch, tokens=1, state_dtype=torch.float32, **keywords):
    """A call of any batch, whose sequences share their inputs and have one slot between them."""
    call = make_call("cpu", shape, (1, tokens), state_dtype, **keywords)
    for name in ("x", "dt", "B", "C", "z"):
        call[name] = call[name].expand(batch, -1, -1, -1)
    slots = torch.zeros(batch, dtype=torch.int32)
    return call | {"out": torch.empty(call["x"].shape), "state_batch_indices": slots}


def variants(call, facts):
    return {label.partition(":")[0] for label, _ in costed_plans(call, facts)}


def choice(call, facts=H100):
    return min(costed_plans(call, facts), key=lambda plan: plan[1])[0].partition(":")[0]


@pytest.mark.parametrize("facts", [A100, H100, B200, RTX_5090, FUTURE])
@pytest.mark.parametrize("model", MODELS)
def test_every_model_has_a_tuned_kernel_on_every_gpu(model, facts):
    for state_dtype in STATE_DTYPES:
        for batch, tokens in [(1, 1), (256, 1), (8, 12)]:
            assert choice(problem(MODELS[model], batch, tokens, state_dtype), facts) != "strided"


def test_a_library_serves_only_the_gpus_that_it_is_built_for():
    call, generic = problem(SMALL, 4), {"direct", "tiled", "streamed", "strided"}
    assert variants(call, A100) == variants(call, FUTURE) == generic
    assert variants(call, H100) == (BUILT if "sm_90" in _C.ARCHS else generic)
    for facts, arch in [(B200, "sm_100"), (RTX_5090, "sm_120")]:
        built = re.search(f"{arch}[af]", _C.ARCHS)
        assert variants(call, facts) == generic | ({"horizontal"} if built else set())


@pytest.mark.parametrize(
    ("facts", "arch", "pipeline"), [(H100, "sm_90", "vertical"), (B200, "sm_100[af]", "horizontal")]
)
def test_small_batches_go_direct_and_large_ones_through_a_pipeline(facts, arch, pipeline):
    shape = MODELS["nemotron-3-nano"]
    assert choice(problem(shape, 1, state_dtype=torch.bfloat16), facts) == "direct"
    if re.search(arch, _C.ARCHS):
        assert choice(problem(shape, 256, 4, torch.bfloat16), facts) == pipeline


@pytest.mark.parametrize("state_dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("dstate", [100, 512])
def test_rows_that_no_thread_layout_holds_are_streamed(dstate, state_dtype):
    assert choice(problem(Shape(4, 64, dstate, 1), 8, state_dtype=state_dtype)) == "streamed"


def test_one_token_takes_no_ring_of_stages():
    labels = [label for label, _ in costed_plans(problem(MODELS["nemotron-3-nano"], 8), H100)]
    assert labels and not any("stages=2" in label for label in labels if "vertical" in label)


@pytest.mark.parametrize("model", MODELS)
def test_batch_invariance_keeps_to_one_kernel(model):
    sizes = [(1, 1), (31, 1), (256, 4)]
    assert {choice(problem(MODELS[model], *size, batch_invariant=True)) for size in sizes} == {
        "tiled"
    }


def test_plans_of_random_shapes_are_distinct_and_have_whole_warps():
    rng = random.Random(0)
    for _ in range(200):
        groups, dim = rng.choice([1, 2, 3]), rng.choice([1, 4, 12, 32, 80])
        dstate = rng.choice([1, 8, 16, 24, 32, 64, 200, 256, 264])
        shape = Shape(groups * rng.randint(1, 3), dim, dstate, groups, rng.random() < 0.3)
        call = problem(
            shape, rng.choice([1, 7, 300]), rng.choice([1, 3, 8, 9]), rng.choice(STATE_DTYPES)
        )
        labels = [label for label, _ in costed_plans(call, rng.choice([H100, RTX_5090]))]
        assert len(set(labels)) == len(labels), shape
        assert all(int(re.search(r"threads=(\d+)", label)[1]) % 32 == 0 for label in labels), shape
        tunable = dim % 4 == 0 and dstate % 8 == 0 and dstate <= 256
        assert any(label.startswith("tiled") for label in labels) == tunable, shape
