"""What only a GPU shows of `moe`: each variant's values and bits, its launches and its memory."""

import pytest
import torch

import warpkiln as wk
from tests.moe.layers import check, layer
from tests.support.mx import every_nvfp4_weight
from tests.support.tensors import assert_same_bits
from warpkiln import _C
from warpkiln._check.descriptions import OPS
from warpkiln.bench._moe_layers import MODELS
from warpkiln.ops._kernels import record_kernels

pytestmark = pytest.mark.gpu

BY_TOKEN = ("x", "topk_ids", "topk_weights")


def schedules(call):
    return OPS["moe"].schedules({"out": torch.empty_like(call["x"])} | call, _C.device_facts(0))


def tokens_of(call, index):
    return call | {name: call[name][index] for name in BY_TOKEN}


@pytest.mark.parametrize("format", ["fp8", "e2m1", "e4m3", "e5m2", "nvfp4"])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize(
    ("tokens", "hidden", "inner", "activation"),
    [
        (1, 2880, 320, "gpt_oss"),
        (16, 544, 1856, "relu2"),
        (40, 1184, 384, "silu"),
        (700, 416, 256, "gelu_tanh"),
        (3000, 256, 160, "relu2"),
    ],
)
def test_each_variant(format, dtype, tokens, hidden, inner, activation):
    sizes = {"tokens": (tokens,), "hidden": hidden, "inner": inner}
    bias = activation == "gpt_oss"
    call, _ = layer("cuda", format, dtype=dtype, bias=bias, activation=activation, **sizes)
    for labels in schedules(call).values():
        for label in labels[:: max(len(labels) // 5, 1)]:
            print(label)
            check(call, label)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float8_e8m0fnu], ids=str)
def test_fp8_scales_of_every_dtype(dtype):
    call, _ = layer("cuda", hidden=640, inner=256)
    call |= {name: call[name].to(dtype) for name in ("w_up_scale", "w_down_scale")}
    for labels in schedules(call).values():
        for label in labels:
            check(call, label)


@pytest.mark.parametrize("format", ["fp8", "nvfp4"])
@pytest.mark.parametrize("tokens", [3, 90, 1000])
def test_many_experts_of_which_a_few_are_busy(format, tokens):
    """A CTA's lists are then at their longest, and may leave no room for the widest tile."""
    call, _ = layer("cuda", format, (tokens,), experts=1100, hidden=96, inner=32, topk=4)
    ids = call["topk_ids"]
    ids.sub_(ids % 32)
    ids[:, 0], ids[::2, 1] = 1099, 0
    for labels in schedules(call).values():
        for label in labels:
            check(call, label)


@pytest.mark.parametrize("format", ["fp8", "e2m1"])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("experts", [1, 20])
def test_the_down_product_sums_as_the_separate_kernel_does(format, dtype, experts):
    """There are more tiles than CTAs, and one token's pairs are all skipped."""
    call, _ = layer("cuda", format, (4,), experts, hidden=4128, inner=64, topk=8, dtype=dtype)
    call["topk_ids"][2] = -1
    fused = [label for some in schedules(call).values() for label in some if "sums" in label]
    if not fused:
        pytest.skip("needs an sm_90 GPU")
    acc = torch.randn_like(call["x"])
    for label in fused:
        check(call, label)
        separate = wk.moe(**call, acc=acc, kernel=label.removesuffix(",sums"))
        out = acc.clone()
        assert_same_bits(wk.moe(**call, acc=out, out=out, kernel=label), separate)


def test_mx_scales_above_one():
    """The kernels then decode by another way."""
    call, _ = layer("cuda", "e2m1", (3,), hidden=2208, inner=96)
    call["w_down_scale"].view(torch.uint8)[:, ::24] += 12
    for labels in schedules(call).values():
        for label in labels:
            check(call, label)


@pytest.mark.parametrize("format", ["fp8", "e2m1"])
@pytest.mark.parametrize(
    "sizes",
    [
        # Atomics once ordered an expert's rows here, and split-K added by a row's position.
        {"tokens": (96,), "experts": 2, "topk": 2, "hidden": 512, "inner": 4096, "bias": True},
        {"tokens": (4,), "inner": 128},
        {"tokens": (13,), "inner": 128},
        {"tokens": (3000,), "inner": 128},
    ],
    ids=str,
)
def test_a_token_gets_the_same_bits_wherever_it_stands(format, sizes):
    call, _ = layer("cuda", format, **sizes)
    for kernel in [None, *schedules(call)]:
        first = wk.moe(**call, kernel=kernel)
        for _ in range(20):
            order = torch.randperm(len(first), device="cuda")
            assert_same_bits(wk.moe(**tokens_of(call, order), kernel=kernel), first[order])


@pytest.mark.parametrize("format", ["fp8", "e2m1", "nvfp4"])
def test_batch_invariant_gives_the_same_bits_in_any_batch(format):
    call, _ = layer("cuda", format, tokens=(4096,), experts=16, hidden=1024, inner=512)
    whole = wk.moe(**call, batch_invariant=True)
    for tokens in (1, 2, 16, 31, 32, 300):
        part = wk.moe(**tokens_of(call, slice(tokens)), batch_invariant=True)
        assert_same_bits(part, whole[:tokens])


def test_every_nvfp4_code_under_every_scale():
    """The up projection gives ones, so each output is one weight of the down projection."""
    w_down, w_down_scale, expected = every_nvfp4_weight(256, "cuda")
    call, _ = layer("cuda", "nvfp4", (2,), 1, len(w_down), 256, 1, activation="relu2")
    call |= {"w_down": w_down[None], "w_down_scale": w_down_scale[None]}
    call |= {"w_down_global_scale": None, "up_bias": torch.ones(1, 256, device="cuda")}
    for name, value in zip(BY_TOKEN, (0, 0, 1), strict=True):
        call[name].fill_(value)
    for labels in schedules(call).values():
        got = wk.moe(**call, kernel=labels[0]).float()
        torch.testing.assert_close(got, expected.expand(2, -1), rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("share", [1 / 8, 0.6, 1])
def test_a_rank_may_get_any_share_of_the_pairs(share):
    call, _ = layer("cuda", tokens=(20_000,), experts=4, topk=4, hidden=256, inner=128)
    places = torch.full((32,), -1, dtype=torch.int32, device="cuda")
    places[:4] = torch.arange(4)
    call["topk_ids"][torch.rand(call["topk_ids"].shape, device="cuda") > share] = 17
    check(call | {"expert_map": places})


def model_call(name, tokens):
    model = MODELS[name]
    x = torch.randn(tokens, model.hidden, device="cuda", dtype=torch.bfloat16)
    routing = dict(zip(BY_TOKEN[1:], model.routing(tokens, False), strict=True))
    return model.arguments() | routing | {"x": x, "out": torch.empty_like(x)}


@pytest.mark.parametrize("name", ["Qwen3-30B-A3B", "gpt-oss-20b"])
@pytest.mark.parametrize(("tokens", "expected"), [(1, 2), (4, 2), (16, 3)])
def test_decoding_takes_at_most_three_launches_on_hopper(name, tokens, expected):
    if torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("needs an sm_90 GPU")
    call = model_call(name, tokens)
    with record_kernels() as launches:
        wk.moe(**call)
    assert launches.total() == expected


def workspace_bytes(call):
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    wk.moe(**call)
    return torch.cuda.max_memory_allocated() - before


def test_the_workspace_is_little_more_than_the_rows_of_this_rank():
    call = model_call("Qwen3-30B-A3B", 40_960)
    results = 8 * call["x"].nbytes
    assert workspace_bytes(call) < 1.22 * results
    places = torch.full((1024,), -1, dtype=torch.int32, device="cuda")
    places[::8] = torch.arange(128)
    assert workspace_bytes(call | {"expert_map": places}) < 0.35 * results
