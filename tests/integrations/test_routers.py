"""`patch` gives `route` to the routers of the experts that it switches."""

import copy
import importlib
from types import SimpleNamespace

import pytest
import torch
import transformers

import warpkiln as wk
from tests.integrations import checkpoints
from tests.support.devices import DEVICES
from warpkiln.integrations.transformers import _routers
from warpkiln.integrations.transformers._forward import apply_switch, is_patched

CONFIG = SimpleNamespace(
    hidden_size=64,
    num_experts=16,
    num_local_experts=16,
    n_routed_experts=16,
    num_experts_per_tok=3,
    norm_topk_prob=False,
    n_group=4,
    topk_group=2,
    routed_scaling_factor=2.5,
)


def _router_class(name):
    family = name.removesuffix("Router")[: -len("TopK")].removesuffix("Text")
    module = getattr(transformers, f"{family}Config").__module__
    return getattr(importlib.import_module(module.replace("configuration_", "modeling_")), name)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", sorted(_routers._SOFTMAX | _routers._LIKE_DEEPSEEK))
@torch.no_grad()
def test_chooses_as_the_models_own_router(name, device):
    torch.manual_seed(0)
    theirs = _router_class(name)(CONFIG)
    for tensor in theirs.state_dict().values():
        tensor.normal_(0, 0.2)
    ours, x = copy.deepcopy(theirs).to(device), torch.randn(20, 64)
    apply_switch(ours, _routers.switch_for(ours))

    def by_expert(logits, weights, ids):
        return logits, torch.zeros_like(logits).scatter(1, ids.long(), weights)

    got, expected = by_expert(*ours(x.to(device))), by_expert(*theirs(x))
    torch.testing.assert_close(got, expected, check_device=False, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("kind", ["qwen3_moe", "deepseek_v3"])
@torch.no_grad()
def test_patch_switches_a_router_with_its_experts(kind, device):
    model = checkpoints.random_model(kind).to(device)
    router = model.model.layers[1].mlp.gate
    x = torch.randn(5, 192, dtype=torch.bfloat16, device=device)
    expected = router(x)[0]
    for exclude in ("experts", "gate"):
        wk.patch(other := copy.deepcopy(model), "fp8", exclude)
        assert not is_patched(other.model.layers[1].mlp.gate)
    wk.patch(model, "fp8")
    logits, _, ids = router(x)
    assert ids.dtype == torch.int32
    torch.testing.assert_close(logits, expected)
