"""Takes over the parts of a model that vLLM has just loaded, and logs what runs on our kernels."""

from collections import Counter
from typing import Any

from vllm.config import get_current_vllm_config
from vllm.model_executor.layers.fused_moe.router.gate_linear import GateLinear
from vllm.model_executor.layers.fused_moe.runner.moe_runner import MoERunner
from vllm.model_executor.layers.mamba.mamba_mixer2 import MambaMixer2
from vllm.model_executor.layers.vocab_parallel_embedding import ParallelLMHead
from vllm.model_executor.model_loader.base_loader import BaseModelLoader

from warpkiln.integrations import _servers
from warpkiln.integrations.vllm import (
    _engine,
    _experts,
    _formats,
    _head,
    _layers,
    _linear,
    _mamba,
    _routing,
)


def register() -> None:
    _engine.after(BaseModelLoader, "load_model", _take_over)


def _take_over(loader: Any, model: Any) -> Any:
    config = get_current_vllm_config()
    # LoRA wraps a gate or a head only if it has one of vLLM's own classes.
    has_lora = config.lora_config is not None
    taken: Counter[str] = Counter()
    for module in model.modules():
        if _linear.our_kernel(module):
            taken["FP8 linear layers"] += 1
        elif kernel := _formats.our_kernel(module):
            taken[kernel.label] += 1
        elif isinstance(module, MoERunner):
            taken["expert layers"] += isinstance(module._quant_method, _experts.Experts)
            taken["routers"] += _routing.take_router(module)
        elif type(module) is GateLinear and not has_lora:
            taken["routers' products"] += _routing.take_gate(module)
        elif type(module) is MambaMixer2:
            taken["Mamba layers"] += _mamba.take_mixer(module, config)
        elif isinstance(module, ParallelLMHead):
            taken["lm_head"] += _head.take_head(module)
    if chain := _layers.take_layers(model, config):
        taken["decoder layers as one chain"] = len(chain.decoder.layers)
        taken["layers' decode attention"] = len(chain.attentions) * chain.has_attention
    parts = [f"{count} {part}" for part, count in (+taken).items()]
    _servers.announce_taken("vllm", parts or ["nothing"], _engine.promises()["constant_weights"])
    return model
