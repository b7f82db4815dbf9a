"""vLLM builds and loads small models, and the plug-in takes over their parts.

vLLM's attention and expert kernels need a GPU, so whole engines are left to `warpkiln vllm check`.
"""

import contextlib
import json
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from transformers.models.nemotron_h.modeling_nemotron_h import NemotronHMamba2Mixer
from vllm import EngineArgs
from vllm.config import CUDAGraphMode, set_current_vllm_config
from vllm.distributed import init_distributed_environment, initialize_model_parallel
from vllm.distributed.parallel_state import model_parallel_is_initialized
from vllm.forward_context import set_forward_context
from vllm.model_executor.layers.attention import Attention
from vllm.model_executor.layers.fused_moe.config import FusedMoEParallelConfig
from vllm.model_executor.layers.fused_moe.router import router_factory
from vllm.model_executor.layers.fused_moe.router.cpu_router import CPURouter
from vllm.model_executor.model_loader import get_model
from vllm.plugins import load_general_plugins

import warpkiln as wk
from tests.integrations.comparing import FP8_BOUND, MX_BOUND
from tests.support.fp8 import E4M3
from warpkiln._vllm import engine, models
from warpkiln.integrations.vllm import _attention, _routing

SMALL = {
    "vocab_size": 256,
    "hidden_size": 256,
    "intermediate_size": 128,
    "moe_intermediate_size": 128,
    "head_dim": 64,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "num_experts": 8,
    "num_local_experts": 8,
    "n_routed_experts": 8,
    "num_experts_per_tok": 2,
    "mamba_num_heads": 8,
    "mamba_head_dim": 16,
    "ssm_state_size": 32,
    "n_groups": 2,
}
PAGE = 16
PUBLISHED = Path(__file__).parents[1] / "data"
QUANTIZATION = "vllm.model_executor.layers.quantization"
COMPRESSED = f"{QUANTIZATION}.compressed_tensors.compressed_tensors_moe.compressed_tensors_moe"


@pytest.fixture
def load(tmp_path, monkeypatch):
    load_general_plugins()
    monkeypatch.setenv("WARPKILN_PLUGIN", "1")
    monkeypatch.setenv("VLLM_CACHE_ROOT", str(tmp_path))
    monkeypatch.setattr("vllm.model_executor.models.registry._run_in_subprocess", lambda f: f())
    monkeypatch.setattr(torch.accelerator, "empty_cache", lambda: None)
    # vLLM builds the routers and expert layers of a GPU, whose kernels we then replace.
    monkeypatch.setattr(router_factory, "current_platform", SimpleNamespace(is_cpu=lambda: False))
    for chooser in (
        f"{QUANTIZATION}.mxfp4.select_mxfp4",
        f"{QUANTIZATION}.modelopt.select_fp8",
        f"{QUANTIZATION}.modelopt.select_nvfp4",
        f"{COMPRESSED}_w8a8_fp8.select_fp8",
        f"{COMPRESSED}_w4a4_nvfp4.select_nvfp4",
    ):
        monkeypatch.setattr(f"{chooser}_moe_backend", lambda config, **_: (None, None))
    # On a CPU, vLLM would pack 16-bit weights for its own kernels.
    for module in ("utils", "vocab_parallel_embedding"):
        monkeypatch.setattr(
            f"vllm.model_executor.layers.{module}.dispatch_cpu_unquantized_gemm",
            lambda layer, **_: setattr(layer, "cpu_linear", torch.nn.functional.linear),
        )
    monkeypatch.setattr(Attention, "forward", attend)
    monkeypatch.setattr(_attention, "decode_needs", lambda block, config: {})
    monkeypatch.setattr(_attention.PromptWatch, "start", lambda: None)

    def load(name, changes=(), **options):
        """`name` is one of our seeded models, or of the checkpoints that others wrote."""
        folder = PUBLISHED / name
        if name in models.CONFIGS:
            entries = {**models.config(name, 2), **SMALL, **dict(changes)}
            (tmp_path / "config.json").write_text(json.dumps(entries))
            folder, options["load_format"] = tmp_path, engine.register_loader()
        config = EngineArgs(
            str(folder),
            skip_tokenizer_init=True,
            enforce_eager=True,
            max_model_len=256,
            compilation_config={"custom_ops": ["none"]},
            **options,
        ).create_engine_config()
        stack.enter_context(set_current_vllm_config(config))
        stack.enter_context(config.kernel_config.ir_op_priority.set_priority())
        if not model_parallel_is_initialized():
            init_distributed_environment(1, 0, f"file://{tmp_path}/store", 0, "gloo")
            initialize_model_parallel()
        return get_model(vllm_config=config), config

    with contextlib.ExitStack() as stack, torch.no_grad():
        yield load


def attend(self, q, k, v):
    """In place of vLLM's kernels, for one token a sequence, on the cache of its FLASH_ATTN."""
    step, rows = self.step, []
    for row, (pages, length) in enumerate(zip(step.block_table, step.seq_lens, strict=True)):
        new = torch.cat([t[row].view(self.num_kv_heads, -1) for t in (k, v)], 1)
        self.kv_cache[pages[(length - 1) // PAGE], :, (length - 1) % PAGE] = new
        seen = self.kv_cache[pages].transpose(0, 1).flatten(1, 2)[:, :length]
        seen = seen[:, -(self.sliding_window or length) :].float()
        keys, values = seen.repeat_interleave(self.num_heads // self.num_kv_heads, 0).chunk(2, -1)
        logits = (keys @ q[row].view(self.num_heads, -1, 1).float())[..., 0] * self.impl.scale
        sinks = self.impl.sinks
        sinks = torch.full((self.num_heads,), -torch.inf) if sinks is None else sinks
        weights = torch.cat([logits, sinks[:, None]], 1).softmax(1)[:, None, :-1]
        rows.append((weights @ values).flatten())
    return torch.stack(rows).to(q.dtype)


def decode(forward, config):
    """One step over a random cache. Returns the hidden states and the new keys and values."""
    torch.manual_seed(0)
    lengths = torch.tensor([1, 17, 140], dtype=torch.int32)
    table = torch.randperm(27).view(3, 9)
    step = SimpleNamespace(max_query_len=1, seq_lens=lengths, block_table=table)
    layers = config.compilation_config.static_forward_context
    layers = {name: layer for name, layer in layers.items() if isinstance(layer, Attention)}
    for layer in layers.values():
        layer.step, layer.kv_cache = step, torch.randn(27, 2, PAGE, 128, dtype=torch.bfloat16)
    with set_forward_context(dict.fromkeys(layers, step), config):
        hidden = forward(input_ids=torch.tensor([5, 6, 7]), positions=lengths.long() - 1)
    pages = table[torch.arange(3), (lengths - 1) // PAGE]
    new = [layer.kv_cache[pages, :, (lengths - 1) % PAGE] for layer in layers.values()]
    return hidden, torch.stack(new)


def error(ours, theirs):
    return ((ours.float() - theirs.float()).norm() / theirs.float().norm()).item()


@pytest.mark.parametrize("name", ["qwen3-8b", "qwen3-30b-a3b", "gpt-oss-20b", "mistral-7b"])
def test_the_chain_computes_what_vllms_layers_do(load, name, announced):
    # With every expert chosen, no rounding can change a route.
    model, config = load(name, {"num_experts_per_tok": 8})
    assert "2 decoder layers as one chain" in announced()[-1] and len(announced()) == 1
    ours, theirs = decode(model, config), decode(model.forward.theirs, config)
    for pair in zip(ours, theirs, strict=True):
        assert 0 < error(*pair) < 0.06
    logits = model.compute_logits(ours[0])
    assert torch.equal(logits, wk.gemm(ours[0], model.lm_head.weight, trans_b=True))


@pytest.mark.parametrize("format", ["fp8-channel", "fp8-tensor", "nvfp4"])
def test_the_chain_takes_the_other_formats(load, format, announced):
    model, config = load(f"qwen3-30b-a3b-{format}", {"num_experts_per_tok": 8})
    (taken,) = announced()
    assert "2 expert layers" in taken and "2 decoder layers as one chain" in taken
    for pair in zip(decode(model, config), decode(model.forward.theirs, config), strict=True):
        assert 0 < error(*pair) < 0.06


@pytest.mark.parametrize(
    "name",
    [
        *(f"compressed-tensors-{format}" for format in ("fp8", "fp8_dynamic", "nvfp4a16")),
        *(f"modelopt-{format}" for format in ("fp8", "nvfp4")),
    ],
)
def test_a_publishers_checkpoint_computes_what_its_values_do(load, name, announced, monkeypatch):
    # vLLM gives q, k and v one FP8 scale, with a kernel for GPUs.
    monkeypatch.setattr(
        "vllm._custom_ops.scaled_fp8_quant", lambda x, scale: ((x / scale).to(E4M3), scale)
    )
    model, config = load(name)
    format, bound = ("NVFP4", MX_BOUND) if "nvfp4" in name else ("FP8", FP8_BOUND)
    assert f"2 {format} linear layers" in announced()[-1] and "1 expert layers" in announced()[-1]
    with pytest.warns(UserWarning, match="found no FP8"):
        exact = wk.from_pretrained(PUBLISHED / name, exclude="layers", dtype=torch.float32)
    ours, theirs = model.model.layers[0], exact.model.layers[0]
    torch.manual_seed(0)
    x = torch.randn(5, 160, dtype=torch.bfloat16) / 2
    with set_forward_context(None, config):
        assert error(ours.mlp(x), theirs.mlp(x[None].float())[0]) < bound
    output = torch.compile(ours.self_attn.o_proj, backend="aot_eager", fullgraph=True)
    x = x[:, :32] / 4  # Within the range of a stored scale.
    assert error(output(x)[0], theirs.self_attn.o_proj(x.float())) < bound


def test_vllm_reads_the_nvfp4_that_we_save(load, tmp_path):
    """It takes one global scale for q, k and v, so they must share it."""
    saved = wk.from_pretrained(PUBLISHED / "original", "nvfp4")
    saved.save_pretrained(tmp_path / "saved")
    x, attention = torch.randn(5, 160, dtype=torch.bfloat16), saved.model.layers[0].self_attn
    expected = torch.cat([getattr(attention, f"{part}_proj")(x) for part in "qkv"], 1)
    model, _ = load(tmp_path / "saved")
    assert torch.equal(model.model.layers[0].self_attn.qkv_proj(x)[0], expected)


@pytest.mark.parametrize("name", ["qwen3-30b-a3b", "gpt-oss-20b", "glm-4.5-air"])
def test_an_expert_layer_computes_on_the_checkpoints_tensors(load, name):
    model, config = load(name)
    prefix = "model.layers.0.mlp."
    checkpoint = models.Checkpoint(config.model_config.hf_config, "cpu")
    stored = {key.removeprefix(prefix): tensor for key, tensor in checkpoint}
    x = torch.randn(5, 256, dtype=torch.bfloat16)
    if name == "gpt-oss-20b":
        logits = wk.gemm(x, stored["router.weight"], trans_b=True, bias=stored["router.bias"])
        up, down = (
            [stored[f"experts.{part}_{kind}"] for kind in ("blocks", "scales", "bias")]
            for part in ("gate_up_proj", "down_proj")
        )
        weights = [up[0].flatten(2), up[1], down[0].flatten(2), down[1]]
        options = {
            "format": "e2m1",
            "activation": "gpt_oss",
            "up_bias": up[2],
            "down_bias": down[2],
        }
    else:
        logits, options = wk.gemm(x, stored["gate.weight"], trans_b=True), {}
        weights = [
            torch.stack(
                [
                    torch.cat([stored[f"experts.{expert}.{part}_proj.{kind}"] for part in parts])
                    for expert in range(8)
                ]
            )
            for parts in (("gate", "up"), ("down",))
            for kind in ("weight", "weight_scale_inv")
        ]
    block, routes, shared = model.model.layers[0].mlp, wk.route(logits, 2), 0
    if name == "glm-4.5-air":
        logits, bias = (
            x.float() @ stored["gate.weight"].float().T,
            block.gate.e_score_correction_bias,
        )
        routes, shared = wk.route(logits, 2, scoring="sigmoid", bias=bias), block.shared_experts(x)
    with set_forward_context(None, config):
        assert torch.equal(block(x), wk.moe(x, *weights, *routes, **options) + shared)


@pytest.mark.parametrize(
    ("part", "gone"),
    [
        ("routing", "routers"),
        ("layers", "chain"),
        ("attention", "decode attention"),
        ("lm_head", "lm_head"),
    ],
)
def test_each_part_has_a_switch(load, part, gone, monkeypatch, announced):
    monkeypatch.setenv("WARPKILN_PLUGIN_PARTS", f"-{part}")
    load("qwen3-30b-a3b")
    *left, taken = announced()
    assert left and all(f"needs +{part} in" in line for line in left)
    assert gone not in taken and "2 expert layers" in taken


def test_a_mode_that_the_chain_does_not_serve_stays_with_vllm(load, announced):
    model, _ = load("qwen3-8b", enable_lora=True)
    assert "forward" not in vars(model)
    assert "needs LoRA to be off" in announced()[0] and "8 FP8 linear layers" in announced()[1]


@pytest.mark.parametrize(("mode", "is_ours"), [("FULL_DECODE_ONLY", True), ("FULL", False)])
def test_a_graph_that_replays_mixed_batches_keeps_vllms_attention(load, mode, is_ours, monkeypatch):
    model, config = load("mistral-7b")
    config.compilation_config.cudagraph_mode = CUDAGraphMode[mode]
    calls = []
    for name in ("decode", "attend"):
        monkeypatch.setattr(
            _attention, name, lambda _, qkv, step, name=name: calls.append(name) or qkv[:, :256]
        )
    decode(model, config)
    assert calls == 2 * ["decode" if is_ours else "attend"]


def test_mamba_layers_stay_with_vllm_when_switched_off(load, announced, monkeypatch):
    monkeypatch.setenv("WARPKILN_PLUGIN_PARTS", "-mamba")
    model, _ = load("nemotron-h-8b")
    assert "forward" not in vars(model)
    assert "needs +mamba in" in announced()[0] and "Mamba" not in announced()[-1]


def test_a_mamba_block_continues_prompts_as_transformers_runs_them_whole(load, announced):
    model, config = load("nemotron-h-8b")
    assert "1 Mamba layers" in announced()[-1] and "as one chain" in announced()[-1]
    block, hf_config = model.forward.blocks[0], config.model_config.hf_config
    theirs, prefix = NemotronHMamba2Mixer(hf_config, 0), "backbone.layers.0.mixer."
    stored = models.Checkpoint(hf_config, "cpu")
    theirs.load_state_dict({k.removeprefix(prefix): v for k, v in stored if k.startswith(prefix)})
    mixer = block.module
    # Slots hold NaN until they are written.
    mixer.kv_cache = [
        torch.full((3, *shape), torch.nan, dtype=dtype)
        for shape, dtype in zip(mixer.get_state_shape(), mixer.get_state_dtype(), strict=True)
    ]

    def run(x, decoding, prompts, offsets, continued):
        step = SimpleNamespace(
            checkpoint_chunk_idx=None,
            num_decodes=len(decoding),
            num_decode_tokens=len(decoding),
            num_prefills=len(prompts),
            num_prefill_tokens=offsets[-1],
            state_indices_tensor_d=torch.tensor(decoding, dtype=torch.int32)[:, None],
            state_indices_tensor_p=torch.tensor(prompts),
            query_start_loc_p=torch.tensor(offsets),
            has_initial_states_p=torch.tensor(continued),
        )
        with set_forward_context({mixer.prefix: step}, config):
            return block(torch.cat(x), None, None)

    a, b = torch.randn(2, 12, 256, dtype=torch.bfloat16)
    first = run([a[:11], b[:5]], [], [2, 1], [0, 11, 16], [False, False])
    # `a` decodes, beside a row of padding in the null slot and the rest of `b`.
    second = run([a[11:], a[:1], b[5:]], [2, 0], [1], [0, 7], [True])
    ours = torch.cat([first[:11], second[:1], first[11:], second[2:]]).view(2, 12, -1)
    expected = theirs(block.norm(torch.stack([a, b])).float())
    assert max(map(error, ours.flatten(0, 1), expected.flatten(0, 1))) < 0.03
    assert all(cache[0].isnan().all() for cache in mixer.kv_cache)


def test_a_routers_product_compiles(load):
    model, _ = load("gpt-oss-20b")
    gate, x = model.model.layers[0].mlp.router, torch.randn(5, 256, dtype=torch.bfloat16)
    expected = wk.gemm(x, gate.weight.data, trans_b=True, bias=gate.bias)
    assert torch.equal(torch.compile(gate, backend="aot_eager", fullgraph=True)(x), expected)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"scoring_func": "sigmoid", "renormalize": False},
        {"scoring_func": "sigmoid", "bias": True, "routed_scaling_factor": 2.5},
        {"groups": True, "routed_scaling_factor": 2.5, "renormalize": False},
        {"scoring_func": "sigmoid", "bias": True, "groups": True, "routed_scaling_factor": 2.5},
    ],
    ids=str,
)
def test_each_kind_of_router_chooses_as_vllm_does(load, options):
    _, config = load("qwen3-8b")
    torch.manual_seed(0)
    options, logits = dict(options), torch.randn(9, 32)
    if options.pop("bias", False):
        options["e_score_correction_bias"] = torch.randn(32) / 4
    if options.pop("groups", False):
        options.update(use_grouped_topk=True, num_expert_group=4, topk_group=2)
    theirs = CPURouter(top_k=4, global_num_experts=32, **options)
    ours = router_factory.create_fused_moe_router(4, 32, **options)
    alone = SimpleNamespace(moe_parallel_config=FusedMoEParallelConfig.make_no_parallel())
    assert _routing.take_router(SimpleNamespace(router=ours, is_monolithic=False, moe_config=alone))

    def dense(weights, ids):
        return torch.zeros(len(ids), 32).scatter(1, ids.long(), weights)

    with set_forward_context(None, config, is_padding=torch.arange(9) >= 7):
        weights, ids = ours.select_experts(logits, logits)
    expected = dense(*theirs.select_experts(logits[:7], logits[:7]))
    torch.testing.assert_close(dense(weights[:7], ids[:7]), expected)
    assert (ids[7:] == -1).all()
