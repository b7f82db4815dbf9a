"""The paged cache and speculative decoding: which states are read, and which are written."""

import pytest
import torch

import warpkiln as wk
from tests.ssu.calls import (
    MODELS,
    SMALL,
    SMALL_MAMBA1,
    STATE_DTYPES,
    WRITTEN,
    Shape,
    check,
    make_call,
    plans,
    run_each_plan,
)
from tests.support.devices import DEVICES

BY_TOKEN = ("x", "dt", "B", "C", "z", "out")
TREE = [[-1, 0, 0, 1, 2], [0, 0, 1, 0, 3], [-1, 7, -1, 3, 0]]
MODES = {
    "padding": {"state_batch_indices": [3, -1, 0]},
    "pad slot 0": {"state_batch_indices": [3, 0, 1], "pad_slot_id": 0},
    "pad slot with no indices": {"pad_slot_id": 0},
    "out of range": {"state_batch_indices": [16, 2, -7]},
    "destinations": {"state_batch_indices": [3, 3, 0], "dst_state_batch_indices": [5, 6, -1]},
    "destinations alone": {"dst_state_batch_indices": [9, 16, 2]},
    "no update": {"dst_state_batch_indices": [5, 6, 7], "disable_state_update": True},
    "accepted": {
        "state_batch_indices": [[0, 1, 2], [3, 4, 5], [6, 7, 8]],
        "num_accepted_tokens": [0, 3, 4],
    },
    "a destination for each token": {
        "state_batch_indices": [[0, 1], [5, 6], [10, 11]],
        "num_accepted_tokens": [2, 1, 2],
        "dst_state_batch_indices": [[0, 1, 2, 3, 4], [5, -1, 7, 99, 9], [10, 11, 12, 13, 14]],
    },
    "intermediate states": {"state_batch_indices": [3, -1, 0], "history": (4, 6)},
    "intermediate indices": {
        "history": (2, 5),
        "intermediate_state_indices": [1, 2, 0],
        "disable_state_update": True,
    },
    "tree": {"history": (3, 5), "retrieve_parent_token": TREE},
    "tree with no entry": {"history": (2, 5), "retrieve_parent_token": TREE},
}
RAGGED = {
    "plain": {"cu_seqlens": [0, 1, 1, 12, 14]},
    "tokens in no sequence": {"cu_seqlens": [2, 3, 7, 9]},
    "no sequence": {"cu_seqlens": [0]},
    "offsets that fall and overrun": {"cu_seqlens": [-3, 6, 2, 9, 4, 99]},
    "padding": {"cu_seqlens": [0, 3, 8, 14], "state_batch_indices": [4, -1, 2]},
    "longer than the tables": {
        "cu_seqlens": [0, 2, 14],
        "dst_state_batch_indices": [[4, 5, 6], [7, 8, 9]],
        "history": (2, 4),
        "retrieve_parent_token": [[0, 0, 0], [0, 0, 0]],
    },
    "many sequences": {"cu_seqlens": [0] * 30 + [9, 1] + [3] * 40 + [11, 14], "slots": 80},
}


@pytest.mark.parametrize("state_dtype", STATE_DTYPES, ids=str)
@pytest.mark.parametrize("shape", [SMALL, SMALL_MAMBA1], ids=str)
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("device", DEVICES)
def test_modes(device, mode, shape, state_dtype):
    check(make_call(device, shape, (3, 5), state_dtype, slots=16, **MODES[mode]))


@pytest.mark.parametrize("state_dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("shape", [SMALL, SMALL_MAMBA1], ids=str)
@pytest.mark.parametrize("mode", RAGGED)
@pytest.mark.parametrize("device", DEVICES)
def test_variable_lengths(device, mode, shape, state_dtype):
    check(make_call(device, shape, (14,), state_dtype, **{"slots": 10, **RAGGED[mode]}))


@pytest.mark.parametrize("device", DEVICES)
def test_more_tokens_than_a_block_stages_at_once(device):
    check(make_call(device, lead=(2, 21), history=(2, 21)))
    check(make_call(device, lead=(2, 21)))


@pytest.mark.parametrize("device", DEVICES)
def test_int64_indices_are_not_truncated(device):
    def indices(*values):
        return torch.tensor(values, device=device)

    call = make_call(device, lead=(3, 2), slots=4, history=(4, 2))
    call["state_batch_indices"] = indices([0, 3], [2, 2**32 + 1], [1, 1])
    call["num_accepted_tokens"] = indices(2, 2, 2**32 + 1)
    call["intermediate_state_indices"] = indices(2**32, 1, 2)
    check(call)
    assert call["out"][0].any() and not call["out"][1:].any()
    check(make_call(device, slots=4, state_batch_indices=indices(3, 2**32 + 1, 0)))


@pytest.mark.parametrize("device", DEVICES)
def test_a_padded_row_gives_zeros_whatever_its_inputs(device):
    call = make_call(device, slots=5, state_batch_indices=[3, -1, 0])
    call["x"][1] = call["z"][1] = float("nan")
    before = call["state"].clone()
    for kernel in run_each_plan(call):
        assert (call["out"][1] == 0).all() and call["out"].isfinite().all(), kernel
        assert (call["state"] != before).flatten(1).any(1).nonzero().tolist() == [[0], [3]], kernel


@pytest.mark.parametrize("device", DEVICES)
def test_two_rows_with_one_destination_harm_no_other_slot(device):
    clean = make_call(device, slots=6, dst_state_batch_indices=[3, 4, 5])
    wk.reference.selective_state_update(**clean)
    call = make_call(device, slots=6, dst_state_batch_indices=[3, 3, 5])
    for _ in run_each_plan(call):
        torch.testing.assert_close(call["out"], clean["out"], atol=1e-4, rtol=1e-4)
        torch.testing.assert_close(call["state"][[0, 1, 2, 5]], clean["state"][[0, 1, 2, 5]])


@pytest.mark.parametrize("device", DEVICES)
def test_a_tree_token_sees_only_its_ancestors(device):
    """Token 4's path is 0, 2, 4. The reference plays no part in what is expected."""
    tree = make_call(device, lead=(1, 5), history=(1, 5), retrieve_parent_token=TREE[:1])
    path = {name: tree[name][:, ::2] for name in BY_TOKEN}
    path |= {name: tree[name] for name in ("A", "D", "dt_bias", "dt_softplus")}
    path |= {"state": tree["state"].clone(), "out": path["out"].clone()}
    wk.selective_state_update(**path)
    for _ in run_each_plan(tree):
        torch.testing.assert_close(tree["out"][:, ::2], path["out"], atol=1e-4, rtol=1e-4)
        torch.testing.assert_close(tree["intermediate_states_buffer"][:, 4], path["state"])


@pytest.mark.gpu
@pytest.mark.parametrize("state_dtype", STATE_DTYPES, ids=str)
@pytest.mark.parametrize("model", ["jamba", "mamba2-130m"])
def test_a_sequences_bits_do_not_depend_on_its_batch(model, state_dtype):
    seed = [9] if state_dtype in (torch.bfloat16, torch.float16) else None
    whole = make_call("cuda", MODELS[model], (256, 2), state_dtype, rand_seed=seed)
    results = []
    for batch in (1, 31, 32, 256):
        call = {name: v[:batch] if name in BY_TOKEN else v for name, v in whole.items()}
        call |= {name: whole[name][:batch].clone() for name in WRITTEN if name in whole}
        wk.selective_state_update(**call, batch_invariant=True)
        results.append([call[name][0] for name in WRITTEN if name in call])
    assert all(all(map(torch.equal, results[0], result)) for result in results)


@pytest.mark.parametrize("ragged", [False, True])
@pytest.mark.parametrize("shape", [SMALL, SMALL_MAMBA1], ids=str)
@pytest.mark.parametrize("device", DEVICES)
def test_tokens_in_one_call_give_the_bits_of_as_many_calls(device, shape, ragged):
    call = make_call(device, shape, (3, 4), batch_invariant=True)
    steps = {**call, "state": call["state"].clone(), "out": call["out"].clone()}
    for t in range(4):
        wk.selective_state_update(**{**steps, **{name: steps[name][:, t] for name in BY_TOKEN}})
    if ragged:
        call |= {name: call[name].flatten(0, 1) for name in BY_TOKEN}
        call["cu_seqlens"] = torch.tensor([0, 4, 8, 12], device=device)
    for kernel in run_each_plan(call):
        if not (kernel or "").startswith("strided"):
            assert torch.equal(call["out"].flatten(), steps["out"].flatten()), kernel
            assert torch.equal(call["state"], steps["state"]), kernel


@pytest.mark.parametrize("device", DEVICES)
def test_offsets_of_a_large_batch_are_made_to_rise(device):
    offsets = torch.arange(1101) // 2
    offsets[[5, 300, 1000, 1100]] = torch.tensor([20, -1, 520, 0])
    check(make_call(device, Shape(1, 4, 8, 1), (552,), slots=1100, cu_seqlens=offsets.tolist()))


@pytest.mark.gpu
@pytest.mark.parametrize("state_dtype", [torch.float32, torch.bfloat16], ids=str)
def test_offsets_past_32_bits(state_dtype):
    small = make_call("cuda", MODELS["nemotron-h"], (2,), state_dtype)
    if torch.cuda.mem_get_info()[0] < 4200 * small["state"][0].nbytes:
        pytest.skip("needs 18 GB of GPU memory")
    slots, initial = torch.tensor([2048, 4099], device="cuda"), small["state"].clone()
    state = initial.new_empty(4100, *initial.shape[1:])
    large = {**small, "state": state, "state_batch_indices": slots, "out": small["out"].clone()}
    for kernel in plans(large):
        small["state"].copy_(initial)
        state[:4], state[slots] = 0, initial  # Truncated offsets would land in slots 0 and 3.
        wk.selective_state_update(**small, kernel=kernel)
        wk.selective_state_update(**large, kernel=kernel)
        assert torch.equal(large["out"], small["out"]), kernel
        assert torch.equal(state[slots], small["state"]) and not state[:4].any(), kernel


@pytest.mark.gpu
def test_a_kernel_sees_the_indices_and_state_that_the_one_before_wrote():
    """Kernels guess the slot and prefetch the state before they wait for their predecessor."""
    call = make_call("cuda", MODELS["mamba2-130m"], (4,), slots=8, state_batch_indices=[0, 1, 2, 3])
    indices, initial = call["state_batch_indices"], call["state"].clone()
    # A convolution of width 1 and weight 1 is a copy, by a kernel that lets the next start early.
    # As float32, these indices are subnormal numbers, which it must keep too.
    orders = [torch.randperm(8, device="cuda")[:4].int() for _ in range(20)]
    no_state, weight = initial.new_empty(1, 4, 0), initial.new_ones(4, 1)

    def chain(kernel, between):
        call["state"].copy_(initial)
        for order in orders:
            source, target = order.view(torch.float32)[None], indices.view(torch.float32)[None]
            wk.causal_conv1d_update(source, no_state, weight, out=target)
            for _ in range(2):
                between()
                wk.selective_state_update(**call, kernel=kernel)

    wrong = {}
    for kernel in plans(call):
        chain(kernel, torch.cuda.synchronize)
        want = call["state"].clone()
        assert torch.equal(indices, orders[-1])
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            chain(kernel, lambda: None)
        graph.replay()
        wrong[kernel] = int((call["state"] != want).sum())
    assert not any(wrong.values()), wrong


@pytest.mark.gpu
def test_bits_repeat_while_another_stream_loads_the_gpu():
    call = make_call("cuda", MODELS["mamba2-130m"], (16, 2), torch.bfloat16, rand_seed=[3])
    load = make_call("cuda", MODELS["nemotron-3-nano"], (32,))
    initial, other = call["state"].clone(), torch.cuda.Stream()
    torch.cuda.synchronize()
    for kernel in {label.partition(":")[0] for label in plans(call)[1:]}:
        results = []
        for _ in range(100):
            with torch.cuda.stream(other):
                wk.selective_state_update(**load)
            results.append({"state": initial.clone(), "out": torch.empty_like(call["out"])})
            wk.selective_state_update(**call | results[-1], kernel=kernel)
        for name in ("state", "out"):
            stacked = torch.stack([result[name] for result in results])
            assert (stacked == stacked[0]).all(), kernel
    other.synchronize()


@pytest.mark.gpu
def test_only_the_output_is_allocated():
    call = make_call("cuda", lead=(3, 5), **MODES["tree"])
    call["B"] = call["B"].mT.contiguous().mT
    counts = [torch.cuda.memory_stats()["allocation.all.allocated"]]
    for out in (call["out"], None):
        wk.selective_state_update(**call | {"out": out})
        counts.append(torch.cuda.memory_stats()["allocation.all.allocated"])
    assert counts == [counts[0], counts[0], counts[0] + 1]
