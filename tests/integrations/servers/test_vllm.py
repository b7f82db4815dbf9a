"""vLLM finds our plug-in among the installed entry points, and its FP8 layer computes on us."""

from types import SimpleNamespace

import pytest
import torch
from vllm import envs
from vllm.config import VllmConfig, set_current_vllm_config
from vllm.model_executor.kernels import linear as kernels
from vllm.model_executor.kernels.linear.scaled_mm.BlockScaledMMLinearKernel import (
    Fp8BlockScaledMMLinearKernel,
)
from vllm.model_executor.layers.linear import ReplicatedLinear
from vllm.model_executor.layers.quantization.fp8 import Fp8Config
from vllm.model_executor.offloader import UVAOffloader
from vllm.platforms import PlatformEnum
from vllm.plugins import load_general_plugins

from tests.integrations.servers.layers import FP8, K, N, assert_computes_on_us, load

OURS = "WarpkilnFp8BlockScaledMMKernel"


@pytest.fixture
def build(monkeypatch):
    load_general_plugins()
    monkeypatch.setenv("WARPKILN_PLUGIN", "1")
    alone = SimpleNamespace(world_size=1, rank_in_group=0)  # In place of a process group.
    monkeypatch.setattr("vllm.distributed.parallel_state._TP", alone)
    config = VllmConfig()
    config.model_config = SimpleNamespace(dtype=torch.bfloat16)

    def build(**entries):
        quantization = Fp8Config.from_config({**FP8, **entries})
        torch.set_default_dtype(torch.bfloat16)
        try:
            return ReplicatedLinear(K, N, quant_config=quantization, disable_tp=True)
        finally:
            torch.set_default_dtype(torch.float32)

    with set_current_vllm_config(config):
        yield build


@pytest.mark.parametrize("batch_invariant", [False, True])
def test_a_linear_layer_computes_on_us(build, batch_invariant, monkeypatch):
    monkeypatch.setenv("VLLM_BATCH_INVARIANT", str(int(batch_invariant)))
    layer = build()
    assert_computes_on_us(layer, load(layer), batch_invariant)


def test_comes_first_on_hopper_and_leaves_the_rest(build, monkeypatch):
    config = build().quant_method.fp8_linear.config
    kernel = kernels._POSSIBLE_FP8_BLOCK_KERNELS[PlatformEnum.CUDA][0]
    assert kernel.__name__ == OURS
    monkeypatch.delenv("WARPKILN_PLUGIN")
    for capability in (80, 90, 100, None):
        taken, _ = kernels.is_supported_and_can_implement_kernel(kernel, config, capability)
        assert taken == (capability == 90)


def test_leaves_other_blocks(build, announced):
    with pytest.raises(ValueError, match=f"{OURS} needs weights in blocks of 128 x 128"):
        build(weight_block_size=[64, 64])  # On this CPU, vLLM has no kernel of its own.
    assert [line for line in announced() if "leaves" in line and "128 x 128" in line]


def test_offloaded_weights_are_not_constant(build, monkeypatch):
    monkeypatch.setattr("vllm.model_executor.offloader.base._instance", UVAOffloader(0))
    layer = build()
    assert_computes_on_us(layer, load(layer), constant_weights=False)


def test_the_compile_cache_knows_of_us(build, monkeypatch):
    with_us = envs.compile_factors()
    monkeypatch.setenv("WARPKILN_PLUGIN", "auto")
    on_hopper_only = envs.compile_factors()
    monkeypatch.delitem(envs.environment_variables, "WARPKILN_CACHE_KEY")
    assert with_us != on_hopper_only != envs.compile_factors() != with_us


def test_a_batched_layer_goes_back_to_the_next_kernel(build, monkeypatch, announced):
    class Next(Fp8BlockScaledMMLinearKernel):
        """On this CPU, vLLM has no kernel of its own."""

        is_supported = classmethod(lambda cls, compute_capability=None: (True, None))
        apply_block_scaled_mm = None

        def process_weights_after_loading(self, layer):
            layer.weight.data = layer.weight.data.view(2, N // 2, K)

        def apply_weights(self, layer, x, bias=None):
            return x + 1

    candidates = kernels._POSSIBLE_FP8_BLOCK_KERNELS
    monkeypatch.setitem(candidates, PlatformEnum.CPU, [*candidates[PlatformEnum.CPU], Next])
    batched = build()
    batched.is_bmm = True  # As DeepSeek-V4 marks its wo_a: after the layer is built.
    x = load(batched).a
    assert batched.weight.dim() == 3 and torch.equal(batched(x)[0], x + 1)
    assert "is_bmm" in announced()[-1]
    ordinary = build()
    assert_computes_on_us(ordinary, load(ordinary))
