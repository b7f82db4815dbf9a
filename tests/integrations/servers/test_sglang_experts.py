"""SGLang's expert layers and routers compute on us, once they are switched on."""

import pytest
import torch

import warpkiln as wk
from tests.integrations.servers.layers import FP8

EXPERTS, TOPK, HIDDEN, INNER = 8, 2, 256, 128


@pytest.fixture
def build(monkeypatch):
    from sglang.srt.plugins import load_plugins
    from sglang.srt.runtime_context import get_context, get_parallel

    monkeypatch.setenv("WARPKILN_PLUGIN", "1")
    monkeypatch.setenv("WARPKILN_PLUGIN_PARTS", "+experts +routing")
    load_plugins()
    from sglang.srt.layers.moe.fused_moe_triton.layer import FusedMoE

    def build(config, **options):
        options.update(top_k=TOPK, params_dtype=torch.bfloat16, quant_config=config)
        return FusedMoE(EXPERTS, HIDDEN, INNER, 0, **options)

    alone = {"tp_group": None, "moe_ep_rank": 0, "moe_tp_rank": 0}
    with get_context().override_server_args(), get_parallel().override(**alone):
        yield build


def fp8():
    from sglang.srt.layers.quantization.fp8 import Fp8Config

    return Fp8Config.from_config(FP8)


def run(layer, tensors):
    """Returns the layer's result, its input and the routes."""
    from sglang.srt.layers.moe.topk import StandardTopKOutput

    for name, tensor in tensors.items():
        parameter = getattr(layer, name)
        parameter.data.copy_(tensor.view(parameter.dtype))
    layer.quant_method.process_weights_after_loading(layer)
    x, logits = torch.randn(5, HIDDEN, dtype=torch.bfloat16), torch.randn(5, EXPERTS)
    ids, weights = wk.route(logits, TOPK)
    return layer(x, StandardTopKOutput(weights, ids, logits)), x, ids, weights


def weights(quantize, scale_name):
    tensors = {}
    for name, shape in (("w13", (2 * INNER, HIDDEN)), ("w2", (HIDDEN, INNER))):
        codes, scale = quantize(torch.randn(EXPERTS, *shape) / 16)
        tensors.update({f"{name}_weight": codes, f"{name}_{scale_name}": scale})
    return tensors


def test_fp8_experts_with_a_scaling_factor(build):
    tensors = weights(lambda w: wk.quantize_fp8(w, block=(128, 128)), "weight_scale_inv")
    result, x, ids, shares = run(build(fp8(), routed_scaling_factor=2.5), tensors)
    assert torch.equal(result, wk.moe(x, *tensors.values(), ids, 2.5 * shares))


def test_gpt_oss_experts(build):
    from sglang.srt.layers.quantization.mxfp4 import Mxfp4Config

    tensors = weights(lambda w: wk.quantize_mx(w, "e2m1"), "weight_scale")
    up, down = (torch.randn(EXPERTS, n, dtype=torch.bfloat16) for n in (2 * INNER, HIDDEN))
    config = Mxfp4Config.from_config({"quant_method": "mxfp4"})
    layer = build(config, gemm1_alpha=1.5, gemm1_clamp_limit=1.0, with_bias=True)
    result, x, *routes = run(layer, {**tensors, "w13_weight_bias": up, "w2_weight_bias": down})
    options = {"activation": "gpt_oss", "swiglu_alpha": 1.5, "swiglu_limit": 1.0}
    expected = wk.moe(
        x, *tensors.values(), *routes, format="e2m1", up_bias=up, down_bias=down, **options
    )
    assert torch.equal(result, expected)


def test_other_layers_stay_with_sglang(build, announced):
    layers = [build(fp8(), activation="gelu"), build(fp8(), no_combine=True, inplace=False)]
    assert not any("apply" in vars(layer.quant_method) for layer in layers)
    reasons = ["needs SwiGLU", "needs a weighted sum"]
    assert all(reason in line for reason, line in zip(reasons, announced(), strict=True))


def test_experts_and_routing_are_off_by_default(monkeypatch):
    from warpkiln.integrations.sglang import _experts, _mamba, _routing

    monkeypatch.delenv("WARPKILN_PLUGIN_PARTS", raising=False)
    assert not _experts.hooks() and not _routing.hooks() and not _mamba.hooks()


@pytest.mark.parametrize("is_grouped", [False, True])
def test_routers_choose_as_sglang_does(build, is_grouped):
    from sglang.srt.layers.moe import topk

    logits, config = torch.randn(9, 32), topk.TopKConfig(top_k=4)
    if is_grouped:
        config.use_grouped_topk, config.num_expert_group, config.topk_group = True, 4, 2
        config.correction_bias, config.routed_scaling_factor = torch.randn(32) / 4, 2.5
        config.apply_routed_scaling_factor_on_output = True
        call = (logits, logits, config.correction_bias, 4, True, 4, 2, 0, 2.5, True)
        with torch.compiler.set_stance("force_eager"):
            theirs = topk.biased_grouped_topk_impl(*call)
    else:
        theirs = topk.fused_topk_torch_native(logits, logits, 4, True)

    def dense(weights, ids):
        return torch.zeros(9, 32).scatter(1, ids.long(), weights)

    # SGLang's own kernels for these two need a GPU, so a result is ours.
    torch.testing.assert_close(
        dense(*topk.select_experts(logits, logits, config)[:2]), dense(*theirs)
    )
