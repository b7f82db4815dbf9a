"""Other libraries' expert layers, each with the weights laid out as it likes."""

from collections.abc import Callable
from contextlib import nullcontext
from types import SimpleNamespace
from typing import Any
from unittest import mock

import torch
from torch import Tensor

from warpkiln import _C
from warpkiln.bench._moe_layers import Layer

# Takes the tokens, their experts' ids and their weights.
Experts = Callable[[Tensor, Tensor, Tensor], Tensor]

_VLLM_ACTIVATIONS = {"silu": "silu", "gpt_oss": "swigluoai", "relu2": "relu2_no_mul"}


def _up_first(layer: Layer, call: dict[str, Any]) -> tuple[Tensor, Tensor]:
    """FlashInfer takes the up rows before the gate rows."""
    if layer.activation != "silu":
        raise ValueError("it has only SiLU")
    up = call["w_up"].view(torch.uint8).roll(layer.inner, 1).view(call["w_up"].dtype)
    return up, call["w_up_scale"].roll(layer.inner // 128, 1)


def flashinfer_smallt(layer: Layer, call: dict[str, Any]) -> Experts:
    from flashinfer.fused_moe.smallt_sm90 import _moe_smallt_sm90_dispatch as dispatch

    up, up_scale = _up_first(layer, call)
    scales = [up_scale, call["w_down_scale"]]

    def run(x: Tensor, ids: Tensor, weights: Tensor) -> Tensor:
        y: Tensor | None = dispatch(x, ids, weights, up, call["w_down"], x.dtype, scales, None, {})
        if y is None:
            raise ValueError("it declines this shape")
        return y

    return run


def flashinfer_colonels(layer: Layer, call: dict[str, Any]) -> Experts:
    """It is tuned for each number of tokens. It has no quantiser kernel, so ours stands in."""
    from flashinfer import autotune
    from flashinfer.fused_moe import api
    from flashinfer.fused_moe.layer import MoELayer

    up, up_scale = _up_first(layer, call)
    view = api.ColonelsFp8BlockConfig.prepare_weights(
        up,
        call["w_down"],
        num_local_experts=layer.experts,
        hidden_size=layer.hidden,
        intermediate_size=layer.inner,
        w1_scale=up_scale,
        w2_scale=call["w_down_scale"],
    )
    stored, fp8 = api.MoEWeightPack({"colonels_fp8_block": view}), api.QuantFormat.DeepSeekFp8
    config = api.MoEConfig(
        api.RoutingConfig(layer.experts, layer.topk),
        api.QuantConfig(fp8, fp8),
        api.ExpertConfig(layer.inner),
        backend=api.BackendOptions((api.ColonelsFp8BlockConfig(),)),
        execution=api.ExecutionConfig(enable_pdl=True, tune_max_num_tokens=4096),
    )
    experts, tuned = MoELayer(config), set()

    def run(x: Tensor, ids: Tensor, weights: Tensor) -> Tensor:
        codes = torch.empty_like(x, dtype=up.dtype)
        scales = x.new_empty(layer.hidden // 128, len(x), dtype=torch.float32)
        _C.quantize_fp8(x, codes, scales.T, 1, False)
        with nullcontext() if len(x) in tuned else autotune(True):
            y: Tensor = experts(api.MoEActivationPack(codes, scales, ids, weights), stored)
        tuned.add(len(x))
        return y

    return run


def _vllm_layer(backend: str, layer: Layer, config: Any) -> Any:
    from vllm.model_executor.layers.fused_moe.layer import FusedMoEFactory
    from vllm.model_executor.layers.quantization.fp8 import Fp8Config
    from vllm.model_executor.layers.quantization.modelopt import ModelOptNvFp4Config
    from vllm.model_executor.layers.quantization.mxfp4 import GptOssMxfp4Config

    config.kernel_config.moe_backend = backend
    configs = {
        "fp8": lambda: Fp8Config(weight_block_size=[128, 128]),
        "e2m1": GptOssMxfp4Config,
        "nvfp4": lambda: ModelOptNvFp4Config("W4A16_NVFP4", is_checkpoint_nvfp4_serialized=True),
    }
    return FusedMoEFactory(
        *layer[:4],
        params_dtype=torch.bfloat16,
        quant_config=configs[layer.format](),
        tp_size=1,
        dp_size=1,
        pcp_size=1,
        prefix="experts",
        custom_routing_function=torch.topk,  # Never called. It keeps routing out of the kernels.
        activation=_VLLM_ACTIVATIONS[layer.activation],
        has_bias=layer.activation == "gpt_oss",
        ckpt_names=("gate", "down", None if layer.activation == "relu2" else "up"),
    ).routed_experts


def in_vllm(backend: str, layer: Layer, call: dict[str, Any]) -> Experts:
    """vLLM's layer on one of its back ends. vLLM's environment variables apply."""
    from vllm.config import VllmConfig, set_current_vllm_config
    from vllm.forward_context import set_forward_context
    from vllm.platforms import current_platform
    from vllm.v1.worker import workspace

    current_platform.import_kernels()
    if not workspace.is_workspace_manager_initialized():
        workspace.init_workspace_manager(call["w_up"].device)
    config = VllmConfig()
    one_gpu = mock.patch(
        "vllm.distributed.parallel_state._TP", mock.Mock(world_size=1, rank_in_group=0)
    )
    with set_current_vllm_config(config), one_gpu, torch.device("cuda"), torch.no_grad():
        alone = SimpleNamespace(world_size=1, rank_in_group=0)  # In place of a process group.
        with mock.patch("vllm.distributed.parallel_state._TP", alone):
            experts = _vllm_layer(backend, layer, config)
        scale = "weight_scale_inv" if layer.format == "fp8" else "weight_scale"
        for theirs, ours in (("w13", "up"), ("w2", "down")):
            names = {"weight": f"w_{ours}", scale: f"w_{ours}_scale", "bias": f"{ours}_bias"}
            names["weight_scale_2"] = f"w_{ours}_global_scale"
            for suffix, name in names.items():
                if name in call:  # Its tensors may be padded.
                    corner = tuple(map(slice, call[name].shape))
                    getattr(experts, f"{theirs}_{suffix}")[corner] = call[name]
        padding = experts.hidden_size - layer.hidden
        experts.quant_method.process_weights_after_loading(experts)
    buffers = {}  # vLLM frees a workspace that it outgrows, and a graph may still use that.

    def run(x: Tensor, ids: Tensor, weights: Tensor) -> Tensor:
        x = torch.nn.functional.pad(x, (0, padding)) if padding else x
        with set_forward_context(None, config):
            y: Tensor = experts.quant_method.apply(experts, x, weights, ids, None, None)
        buffers.update(
            {id(t): t for t in workspace.current_workspace_manager()._current_workspaces}
        )
        return y[:, : layer.hidden]

    return run
