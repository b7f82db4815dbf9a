"""vLLM finds our plug-in among the installed entry points, and its FP8 layer computes on us."""

from types import SimpleNamespace

import pytest
import torch
from vllm.config import VllmConfig, set_current_vllm_config
from vllm.model_executor.kernels import linear as kernels
from vllm.model_executor.layers.linear import ReplicatedLinear
from vllm.model_executor.layers.quantization.fp8 import Fp8Config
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


def test_leaves_other_blocks(build):
    with pytest.raises(ValueError, match=f"{OURS} needs weights in blocks of 128 x 128"):
        build(weight_block_size=[64, 64])  # On this CPU, vLLM has no kernel of its own.
