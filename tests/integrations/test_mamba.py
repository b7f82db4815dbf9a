"""Patched Mamba models prefill and decode on our ops, with the logits of their torch path."""

import copy
import importlib
import inspect

import pytest
import torch
import transformers

import warpkiln as wk
from tests.support.devices import DEVICES
from warpkiln.integrations.transformers import from_pretrained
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
# Other families, which each have their own copy of the layer.
_ATTENTION = {"num_attention_heads": 2, "num_key_value_heads": 2, "intermediate_size": 128}
_MAMBA2 = {"mamba_n_heads": 4, "mamba_d_head": 64, "mamba_d_state": 16, "mamba_chunk_size": 8}
HYBRIDS = {
    "jamba": {"attn_layer_period": 2, "attn_layer_offset": 1, "num_experts": 1},
    "falcon_h1": {**_MAMBA2, "mamba_d_ssm": 256, "mamba_rms_norm": False},
    "nemotron_h": {
        "layers_block_type": ["mamba", "attention"],
        "mamba_num_heads": 4,
        "n_groups": 2,
        "ssm_state_size": 16,
        "chunk_size": 8,
    },
}
# Of the largest logit. In bfloat16 their path rounds dt' and several products, and ours does not.
BOUNDS = {torch.float32: 1e-5, torch.bfloat16: 2**-5}


@pytest.fixture
def build(monkeypatch):
    def build(name, device, dtype=torch.float32, **changes):
        module = importlib.import_module(f"transformers.models.{name}.modeling_{name}")
        for attribute, value in list(vars(module).items()):
            # These would call mamba_ssm or causal_conv1d if it were installed.
            if attribute.startswith(("mamba", "causal_conv1d")) and callable(value):
                monkeypatch.setattr(module, attribute, inspect.unwrap(value))
        monkeypatch.setattr(torch.backends.cudnn, "enabled", False)  # It would convolve in TF32.
        torch.manual_seed(0)
        sizes = CONFIGS.get(name) or {**_ATTENTION, **HYBRIDS[name]}
        config = transformers.AutoConfig.for_model(name, **COMMON, **sizes, **changes)
        model = transformers.AutoModelForCausalLM.from_config(config).to(device, dtype).eval()
        return model, torch.randint(3, 256, (3, PROMPT + STEPS), device=device)

    return build


@torch.no_grad()
def decode(model, tokens, step=None, forget=False):
    cache = model(tokens[:, :PROMPT], use_cache=True).cache_params
    logits = []
    for token in tokens[:, PROMPT:].split(1, 1):
        for layer in cache.layers if forget else ():
            layer.recurrent_states[0].zero_()
        logits.append(
            (model if step is None else step)(token, cache_params=cache, use_cache=True).logits
        )
    return torch.cat(logits, 1).float()


def error(got, expected):
    return ((got - expected).abs().max() / expected.abs().max()).item()


@pytest.mark.parametrize("dtype", BOUNDS, ids=str)
@pytest.mark.parametrize("name", CONFIGS)
@pytest.mark.parametrize("device", DEVICES)
def test_decoding_64_tokens(device, name, dtype, build):
    theirs, tokens = build(name, device, dtype)
    expected = decode(theirs, tokens)
    ours = copy.deepcopy(theirs)
    ops = "causal_conv1d_update, selective_scan, selective_state_update"
    assert wk.patch(ours) == {f"backbone.layers.{i}.mixer": ops for i in range(LAYERS)}
    with record_kernels() as launches:
        assert 0 < error(decode(ours, tokens), expected) <= BOUNDS[dtype]
    assert launches.total() == (2 * LAYERS * (1 + STEPS) if device == "cuda" else 0)
    forgetful = decode(ours, tokens, forget=True)
    assert error(forgetful, expected) > 2 * BOUNDS[dtype], "the bound would miss a wrong state"
    assert torch.equal(decode(theirs, tokens), expected), "another model was switched too"


@pytest.mark.parametrize("dtype", BOUNDS, ids=str)
@pytest.mark.parametrize("name", CONFIGS)
@pytest.mark.parametrize("device", DEVICES)
@torch.no_grad()
def test_a_padded_prompt(device, name, dtype, build):
    model, tokens = build(name, device, dtype)
    mask = torch.arange(tokens.shape[1], device=device) >= tokens.new_tensor([[0], [7], [70]])
    expected = model(tokens, attention_mask=mask).logits
    wk.patch(model)
    with record_kernels() as launches:
        assert 0 < error(model(tokens, attention_mask=mask).logits, expected) <= BOUNDS[dtype]
    assert ("selective_scan" in {op for op, _ in launches}) == (device == "cuda")


@pytest.mark.parametrize("name", CONFIGS)
def test_a_patched_model_still_trains(name, build):
    model, tokens = build(name, "cpu")
    wk.patch(model.train())
    model(tokens[:, :PROMPT], labels=tokens[:, :PROMPT]).loss.backward()
    assert model.backbone.layers[0].mixer.A_log.grad.any()


@pytest.mark.parametrize("name", HYBRIDS)
@pytest.mark.parametrize("device", DEVICES)
def test_hybrids_generate_and_reload(device, name, build, tmp_path):
    model, tokens = build(name, device)
    prompt = tokens[:, :PROMPT]

    def scores(model):
        options = {"output_logits": True, "return_dict_in_generate": True, "do_sample": False}
        mask = torch.ones_like(prompt)
        output = model.generate(prompt, attention_mask=mask, max_new_tokens=6, **options)
        return torch.stack(output.logits)

    expected = scores(model)
    assert wk.patch(model)
    got = scores(model)
    assert 0 < error(got, expected) <= BOUNDS[torch.float32]
    model.save_pretrained(tmp_path)
    assert torch.equal(scores(from_pretrained(tmp_path).to(device)), got)


@pytest.mark.parametrize("name", CONFIGS)
@pytest.mark.parametrize("device", DEVICES)
def test_a_step_compiles_to_one_graph_with_our_ops(device, name, build):
    torch._dynamo.reset()
    model, tokens = build(name, device)
    wk.patch(model)
    called = []

    def backend(graph, inputs):
        called.extend(str(node.target) for node in graph.graph.nodes)
        return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

    tokens, step = tokens[:, : PROMPT + 3], torch.compile(model, backend=backend, fullgraph=True)
    assert error(decode(model, tokens, step), decode(model, tokens)) <= BOUNDS[torch.float32]
    for op in ("causal_conv1d_update", "selective_state_update"):
        assert called.count(f"warpkiln.{op}.default") == LAYERS
    with torch.no_grad():
        got, expected = (each(tokens, use_cache=False).logits for each in (step, model))
    assert error(got, expected) <= BOUNDS[torch.float32]
    assert called.count("warpkiln.selective_scan.default") == LAYERS


def test_quantising_keeps_the_weights_that_mamba_reads_itself(build):
    model, tokens = build("mamba", "cpu")
    tokens = tokens[:, : PROMPT + 2]
    expected = decode(model, tokens)
    assert len(wk.patch(model, quantize="fp8")) == 4 * LAYERS
    assert error(decode(model, tokens), expected) < 2**-2


def test_says_so_when_it_cannot_switch_a_mamba_layer(build, monkeypatch):
    model = build("mamba2", "cpu")[0]
    monkeypatch.setattr(type(model.backbone.layers[0].mixer), "forward", lambda self, x: x)
    with pytest.warns(UserWarning, match=r"left Mamba layers .*: backbone\.layers\.0\.mixer and 1"):
        assert wk.patch(model) == {}


def test_refuses_another_activation(build):
    with pytest.raises(NotImplementedError, match="activation is 'gelu'"):
        wk.patch(build("mamba", "cpu", hidden_act="gelu")[0])
