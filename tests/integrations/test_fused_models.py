"""`fuse=True`: the families and formats that it serves, and what stays true of the model."""

import copy

import pytest
import torch

import warpkiln as wk
from tests.integrations import checkpoints, comparing
from tests.integrations.fused import BOUNDS, HYBRID, assert_follows, generate, twins
from tests.support.devices import DEVICES
from tests.support.tensors import assert_same_bits
from warpkiln.integrations.transformers._fused import decoding
from warpkiln.ops._kernels import record_kernels

pytestmark = pytest.mark.filterwarnings("error:warpkiln")
# Every expert is chosen, since a near tie between two would let the twins drift apart.
_YARN = {"rope_type": "yarn", "rope_theta": 100.0, "factor": 4.0}
CASES = {
    "llama": ("llama", None, {"mlp_bias": True}),
    "llama, fp8": ("llama", "fp8", {}),
    "llama, fp8, a ragged gate": ("llama", "fp8", {"intermediate_size": 320}),
    "llama, yarn and gelu": (
        "llama",
        None,
        {"rope_parameters": _YARN, "hidden_act": "gelu_pytorch_tanh"},
    ),
    "mistral, mxfp4": ("mistral", "mxfp4", {}),
    "qwen2": ("qwen2", None, {}),
    "qwen3": ("qwen3", None, {}),
    "qwen3, fp8 in whole blocks": ("qwen3", "fp8", {"head_dim": 128}),
    "qwen3-moe, fp8": ("qwen3_moe", "fp8", {"num_experts_per_tok": 4}),
    "qwen3-moe, nvfp4": ("qwen3_moe", "nvfp4", {"num_experts_per_tok": 4}),
    "gpt-oss": ("gpt_oss", "mxfp4", {"num_experts_per_tok": 4, "sliding_window": 6}),
    "mamba": ("mamba", None, {}),
    "mamba2, fp8": ("mamba2", "fp8", {}),
    "mamba2, a 16-bit stream": ("mamba2", None, {"residual_in_fp32": False}),
    "nemotron-h": ("nemotron_h", None, HYBRID),
    "nemotron-h with experts": ("nemotron_h", "mxfp4", {"num_experts_per_tok": 4}),
    "nemotron-h with experts, fp8": ("nemotron_h", "fp8", {"num_experts_per_tok": 4}),
}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("case", CASES)
def test_a_padded_batch_gets_the_unfused_logits(case, device):
    kind, quantize, changes = CASES[case]
    model, unfused = twins(kind, quantize, device, **changes)
    with record_kernels() as launches:
        output = generate(model)
    assert_follows(output, unfused, BOUNDS[quantize])
    assert model in decoding.IDLE
    ops = ("decode_attention", "selective_state_update")
    steps = sum(count for (op, _), count in launches.items() if op in ops)
    assert steps == (2 if device == "cuda" else 0)  # Each layer's is captured once.


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    "format",
    [
        "fp8 e8m0",
        "autofp8",
        "fp8 by channel",
        "compressed mxfp4",
        "compressed nvfp4",
        "modelopt nvfp4",
    ],
)
def test_a_checkpoint_runs_and_saves_as_it_came(format, device, tmp_path):
    # One block wide, so that a tensor's scale looks like a block's.
    folder, _ = checkpoints.write(tmp_path, "llama", format, intermediate_size=128)
    model = wk.from_pretrained(folder, fuse=True).to(device)
    bound = BOUNDS["mxfp4" if "fp4" in format else "fp8"]
    assert_follows(generate(model, 3), wk.from_pretrained(folder).to(device), bound)
    model.save_pretrained(tmp_path / "saved")
    comparing.assert_same_checkpoint(tmp_path / "saved", folder)


@pytest.mark.parametrize("device", DEVICES)
def test_projections_share_one_buffer_wherever_the_model_goes(device):
    model, _ = twins("llama", "fp8", "cpu")
    model.to(device, torch.float16)
    storages = {p.untyped_storage().data_ptr(): p.untyped_storage() for p in model.parameters()}
    assert sum(map(len, storages.values())) == sum(p.nbytes for p in model.parameters())
    attention = model.model.layers[1].self_attn
    assert attention.q_proj.weight.untyped_storage() is attention.v_proj.weight.untyped_storage()


@pytest.mark.parametrize("device", DEVICES)
def test_a_copy_generates_the_same(device, tmp_path):
    model, _ = twins("llama", "fp8", device)
    expected = generate(model, 3).logits[-1]
    torch.save(model, tmp_path / "model.pt")
    for each in (copy.deepcopy(model), torch.load(tmp_path / "model.pt", weights_only=False)):
        assert_same_bits(generate(each, 3).logits[-1], expected)
        assert each in decoding.IDLE


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("assign", [False, True])
@pytest.mark.parametrize(("format", "scale"), [("fp8", "scale_inv"), ("nvfp4", "scale_2")])
def test_generate_sees_weights_that_were_loaded_since(format, scale, assign, device):
    model, other = twins("llama", format, device)
    generate(model, 2)
    for name, parameter in other.named_parameters():
        if name.endswith(f"v_proj.weight_{scale}"):
            parameter.mul_(-1)
    model.load_state_dict(copy.deepcopy(other.state_dict()), assign=assign)
    assert_follows(generate(model, 3), other, BOUNDS[format])


@pytest.mark.parametrize("device", DEVICES)
def test_generate_sees_a_changed_setting(device):
    model, other = twins("qwen3", None, device)
    generate(model, 2)
    for each in (model, other):
        each.model.layers[0].self_attn.scaling *= -1
    assert_follows(generate(model, 3), other, BOUNDS[None])


def test_the_report_names_what_changed():
    model = checkpoints.random_model("qwen3")
    changed = wk.patch(model, "fp8", ["layers.0"], fuse=True)
    assert changed["lm_head"] == "gemm" and changed["model.norm"] == "rms_norm"
    assert not any("layers.0" in name for name in changed)
    assert wk.patch(model, exclude=["layers.0"], fuse=True) == {}


def test_a_fused_forward_compiles():
    model, unfused = twins("qwen3", "fp8", "cpu", num_hidden_layers=1)
    with torch.no_grad():
        got = torch.compile(model, fullgraph=True, backend="eager")(comparing.TOKENS).logits
    assert comparing.error(got, comparing.logits(unfused).float()) < BOUNDS["fp8"]


@pytest.mark.parametrize(
    ("kind", "changes", "options", "reason"),
    [
        ("mixtral", {}, {"quantize": "fp8"}, "it is a MixtralForCausalLM"),
        ("qwen3_moe", {}, {}, "its experts are not quantised"),
        ("llama", {"hidden_act": "relu"}, {}, "act_fn is a ReLU"),
        ("llama", {}, {"quantize": "fp8", "exclude": "k_proj"}, "in different formats"),
        ("llama", {"rope_parameters": _YARN | {"rope_type": "dynamic"}}, {}, "is 'dynamic'"),
    ],
)
def test_another_model_stays_unfused_and_says_so(kind, changes, options, reason):
    model = checkpoints.random_model(kind, **changes)
    with pytest.warns(UserWarning, match=f"left the model unfused, because .*{reason}"):
        wk.patch(model, fuse=True, **options)
    assert generate(model, 2).sequences.shape == (3, 11)
    assert model not in decoding.IDLE


def test_fuse_is_a_bool():
    with pytest.raises(TypeError, match="fuse is 'no', expected True or False"):
        wk.patch(checkpoints.random_model("llama"), fuse="no")
