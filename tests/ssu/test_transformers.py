"""transformers' Mamba and Mamba-2 decode on our two ops with the logits of their torch path."""

import importlib
import inspect

import pytest
import torch
import transformers

import warpkiln as wk
from tests.support.devices import DEVICES
from warpkiln.ops._kernels import record_kernels

PROMPT, STEPS, LAYERS = 8, 64, 2
# Time steps and weights large enough for the state to matter to the logits.
COMMON = {
    "vocab_size": 256,
    "hidden_size": 128,
    "num_hidden_layers": LAYERS,
    "initializer_range": 0.1,
    "time_step_min": 0.02,
    "time_step_max": 0.5,
}
CONFIGS = {
    "mamba": {"state_size": 16},
    "mamba2": {"state_size": 64, "num_heads": 8, "head_dim": 32, "n_groups": 2, "chunk_size": 8},
}
# Of the largest logit. In bfloat16 their path rounds dt' and several products, and ours does not.
BOUNDS = {torch.float32: 1e-5, torch.bfloat16: 2**-5}


@torch.no_grad()
def decode(model, tokens):
    cache = model(tokens[:, :PROMPT], use_cache=True).cache_params
    steps = tokens[:, PROMPT:].split(1, 1)
    return torch.cat([model(step, cache_params=cache, use_cache=True).logits for step in steps], 1)


@pytest.mark.parametrize("dtype", BOUNDS, ids=str)
@pytest.mark.parametrize("name", CONFIGS)
@pytest.mark.parametrize("device", DEVICES)
def test_decoding_64_tokens(device, name, dtype, monkeypatch):
    module = importlib.import_module(f"transformers.models.{name}.modeling_{name}")
    for attribute, value in list(vars(module).items()):
        # These would call mamba_ssm or causal_conv1d if it were installed.
        if attribute.startswith(("mamba", "causal_conv1d")) and callable(value):
            monkeypatch.setattr(module, attribute, inspect.unwrap(value))
    monkeypatch.setattr(torch.backends.cudnn, "enabled", False)  # It would convolve in TF32.
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(name, **COMMON, **CONFIGS[name])
    model = transformers.AutoModelForCausalLM.from_config(config).to(device, dtype).eval()
    tokens = torch.randint(256, (3, PROMPT + STEPS), device=device)
    expected = decode(model, tokens).float()

    def error(update):
        def adapter(*args, z, dt_bias, dt_softplus, **unused):
            return update(*args, z=z, dt_bias=dt_bias, dt_softplus=dt_softplus)

        monkeypatch.setattr(module, f"{name}_selective_state_update", adapter)
        monkeypatch.setattr(module, "causal_conv1d_update", wk.causal_conv1d_update)
        return ((decode(model, tokens) - expected).abs().max() / expected.abs().max()).item()

    def forgetful(state, *args, **keywords):
        return wk.selective_state_update(state.zero_(), *args, **keywords)

    with record_kernels() as launches:
        ours = error(wk.selective_state_update)
    print(f"{name} in {dtype}: {ours:.1e} of the largest logit")
    assert ours <= BOUNDS[dtype]
    assert launches.total() == (2 * LAYERS * STEPS if device == "cuda" else 0)
    assert error(forgetful) > 2 * BOUNDS[dtype], "the bound would not notice a wrong state"
