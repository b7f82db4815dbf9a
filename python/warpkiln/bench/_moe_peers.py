"""Other libraries' expert layers, each with the weights laid out as it likes."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from warpkiln.bench._moe_layers import Layer

# Takes the tokens, their experts' ids and their weights.
Experts = Callable[[Tensor, Tensor, Tensor], Tensor]

_VLLM_ACTIVATIONS = {"silu": "silu", "gpt_oss": "swigluoai", "relu2": "relu2_no_mul"}


def flashinfer(layer: Layer, call: dict[str, Any]) -> Experts:
    """Its Hopper kernel for few tokens, which takes the up rows before the gate rows."""
    from flashinfer.fused_moe.smallt_sm90 import _moe_smallt_sm90_dispatch

    if layer.activation != "silu":
        raise ValueError("it has only SiLU")
    up = call["w_up"].view(torch.uint8).roll(layer.inner, 1).view(call["w_up"].dtype)
    scales = [call["w_up_scale"].roll(layer.inner // 128, 1), call["w_down_scale"]]
    return lambda x, ids, weights: _moe_smallt_sm90_dispatch(
        x, ids, weights, up, call["w_down"], x.dtype, scales, None, {}
    )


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
    from vllm.platforms import current_platform
    from vllm.v1.worker import workspace

    current_platform.import_kernels()
    if not workspace.is_workspace_manager_initialized():
        workspace.init_workspace_manager(call["w_up"].device)
    config = VllmConfig()
    with set_current_vllm_config(config), torch.device("cuda"), torch.no_grad():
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
        y: Tensor = experts.quant_method.apply(experts, x, weights, ids, None, None)
        buffers.update(
            {id(t): t for t in workspace.current_workspace_manager()._current_workspaces}
        )
        return y[:, : layer.hidden]

    return run
