"""SGLang's state update computes on us, once it is switched on."""

from types import SimpleNamespace

import pytest
import torch

import warpkiln as wk

BATCH, HEADS, DIM, DSTATE = 3, 4, 16, 32


@pytest.fixture
def dispatch(monkeypatch):
    from sglang.srt.plugins import load_plugins

    monkeypatch.setenv("WARPKILN_PLUGIN", "1")
    monkeypatch.setenv("WARPKILN_PLUGIN_PARTS", "+mamba")
    load_plugins()
    from sglang.kernels.ops.mamba.triton_ops import ssu_dispatch

    def start(rounds=False):
        options = {"enable_mamba_cache_stochastic_rounding": rounds, "mamba_cache_philox_rounds": 0}
        arguments = SimpleNamespace(mamba_backend=None, **options)
        ssu_dispatch.initialize_mamba_selective_state_update_backend(arguments)
        return ssu_dispatch

    return start


def inputs(*lead):
    torch.manual_seed(0)
    state, a = torch.randn(5, HEADS, DIM, DSTATE), -torch.rand(HEADS, 1, 1).expand(-1, DIM, DSTATE)
    x, dt = torch.randn(*lead, HEADS, DIM), torch.randn(*lead, HEADS, 1).expand(*lead, -1, DIM)
    return state, x, dt, a, *torch.randn(2, *lead, 2, DSTATE), torch.randn(HEADS, DIM)


@pytest.mark.parametrize("drafts", [0, 4])
def test_a_decode_step_and_a_tree_of_drafts(dispatch, drafts):
    lead = (BATCH, drafts) if drafts else (BATCH,)

    def run(update, **more):
        state, *rest = inputs(*lead)
        call = {"state_batch_indices": torch.tensor([4, 0, 2]), "out": torch.empty_like(rest[0])}
        if drafts:
            call["intermediate_states_buffer"] = torch.zeros(BATCH, 6, HEADS, DIM, DSTATE)
            call["intermediate_state_indices"] = torch.arange(BATCH)
            call["retrieve_parent_token"] = torch.tensor([-1, 0, 0, 2]).repeat(BATCH, 1)
        update(state, *rest, dt_softplus=True, disable_state_update=bool(drafts), **call, **more)
        return state, call

    # SGLang's own kernel needs a GPU, so a result is ours.
    served = run(dispatch().selective_state_update, cache_steps=drafts or None)
    torch.testing.assert_close(served, run(wk.reference.selective_state_update))


def test_stochastic_rounding_stays_with_sglang(dispatch, announced):
    module, calls = dispatch(rounds=True), []
    module._mamba_ssu_backend._kernel = lambda *args, **call: calls.append(call)
    module.selective_state_update(*inputs(BATCH))
    assert len(calls) == 1 and "stochastic rounding" in announced()[-1]
