"""SGLang finds our plug-in among the installed entry points, and its FP8 layer computes on us."""

import pytest
import torch

import warpkiln as wk
from tests.integrations.servers.layers import FP8, K, N, assert_computes_on_us, load
from tests.support.tensors import assert_same_bits


@pytest.fixture
def build(monkeypatch):
    from sglang.srt.plugins import load_plugins

    load_plugins()
    monkeypatch.setenv("WARPKILN_PLUGIN", "1")
    from sglang.srt.layers.linear import ReplicatedLinear
    from sglang.srt.layers.quantization.fp8 import Fp8Config

    def build(**entries):
        config = Fp8Config.from_config({**FP8, **entries})
        return ReplicatedLinear(K, N, params_dtype=torch.bfloat16, quant_config=config)

    return build


def test_a_linear_layer_computes_on_us(build):
    layer = build()
    problem = load(layer)
    assert_computes_on_us(layer, problem)
    assert_same_bits(layer(wk.quantize_fp8(problem.a))[0], problem.run())


def test_activation_scales_follow_the_checkpoint(build):
    layer = build(scale_fmt="ue8m0")
    problem = load(layer)
    a, a_scale = wk.quantize_fp8(problem.a, pow2_scales=True)
    expected = wk.fp8_gemm(a, problem.b, a_scale, problem.b_scale, bias=problem.bias)
    assert_same_bits(layer(problem.a)[0], expected)


def test_leaves_other_blocks_chosen_back_ends_and_other_devices(build, monkeypatch, announced):
    from sglang.srt.layers.quantization import fp8_utils

    def is_ours(**entries):
        linear = build(**entries).quant_method.w8a8_block_fp8_linear
        return getattr(linear, "func", linear).__module__.startswith("warpkiln")

    assert is_ours()
    assert not is_ours(weight_block_size=[64, 64])
    with monkeypatch.context() as chosen:
        chosen.setattr(fp8_utils, "FP8_GEMM_RUNNER_BACKEND", fp8_utils.Fp8GemmRunnerBackend.TRITON)
        assert not is_ours()
    monkeypatch.delenv("WARPKILN_PLUGIN")
    assert not is_ours()
    reasons = ["runs the linear layers", "needs weights in", "--fp8-gemm-backend", "needs Hopper"]
    assert all(reason in line for reason, line in zip(reasons, announced(), strict=True))


def test_a_layer_keeps_the_function_that_the_fused_quantisers_ask_for(build, monkeypatch):
    from sglang.srt.layers.quantization import fp8

    monkeypatch.setattr("sglang.srt.layers.deep_gemm_wrapper.ENABLE_JIT_DEEPGEMM", True)
    layer = build()
    # A module that imported the function by name, as the models do.
    theirs = fp8.deepgemm_w8a8_block_fp8_linear_with_fallback
    assert layer.quant_method.w8a8_block_fp8_linear is theirs
    problem = load(layer)
    assert_computes_on_us(layer, problem)
    assert_same_bits(layer(wk.quantize_fp8(problem.a))[0], problem.run())


def test_offloaded_weights_are_not_constant(build, monkeypatch):
    from sglang.srt.layers import offloader

    monkeypatch.setattr(offloader, "_instance", offloader.OffloaderV1(0))
    layer = build()
    assert_computes_on_us(layer, load(layer), constant_weights=False)
