"""A model's decoder layers as one chain of our kernels.

A kernel without programmatic dependent launch in front of a product costs the product its early
loads. So the chain does not go through vLLM's compiler, which puts such kernels between ours. It
is plain Python, which vLLM captures in its decode graphs.
"""

from functools import partial
from typing import Any

from torch import Tensor
from vllm.config import CUDAGraphMode
from vllm.forward_context import get_forward_context

from warpkiln.integrations._servers import HALF_DTYPES, Needs
from warpkiln.integrations.vllm import _attention, _blocks, _engine

# The chain repeats what these classes' layers do. A subclass may do more.
_FAMILIES = (
    "Qwen3ForCausalLM",
    "Qwen3MoeForCausalLM",
    "GptOssForCausalLM",
    "MistralForCausalLM",
    "NemotronHForCausalLM",
)


class Chain:
    """Stands in for a model's `forward`, and calls that for the steps that it does not serve."""

    def __init__(self, model: Any, config: Any) -> None:
        self.theirs, self.decoder = model.forward, model.model
        self.blocks = [block for layer in self.decoder.layers for block in _blocks.blocks_of(layer)]
        self.attentions = [block for block in self.blocks if isinstance(block, _blocks.Attention)]
        self.last_norm = getattr(self.decoder, "norm_f", None) or self.decoder.norm
        self.has_attention = False
        self.graphs = config.compilation_config

    def __call__(
        self,
        input_ids: Tensor | None,
        positions: Tensor,
        intermediate_tensors: Any = None,
        inputs_embeds: Tensor | None = None,
    ) -> Any:
        context, tokens = get_forward_context(), len(positions)
        is_whole_graph = context.cudagraph_runtime_mode == CUDAGraphMode.FULL
        # A piecewise graph needs vLLM's compiled model, and so does the warm-up before its capture.
        # A step with no metadata is the one in which vLLM compiles and measures memory.
        has_pieces = self.graphs.cudagraph_mode.has_piecewise_cudagraphs()
        is_in_pieces = has_pieces and tokens <= self.graphs.max_cudagraph_capture_size
        if not context.attn_metadata or (is_in_pieces and not is_whole_graph):
            return self.theirs(input_ids, positions, intermediate_tensors, inputs_embeds)

        may_decode = (
            self.has_attention
            # A whole graph that also replays mixed batches may be captured on a batch that decodes.
            and self.graphs.cudagraph_mode.mixed_mode() != CUDAGraphMode.FULL
            and (is_whole_graph or not _attention.PromptWatch.has_prompt)
        )
        step = _blocks.Step(positions, context.attn_metadata, may_decode)
        if inputs_embeds is None:
            residual = self.decoder.embed_input_ids(input_ids)
        else:
            residual = inputs_embeds.clone()  # It is updated in place.
        x = self.blocks[0](residual, None, step)
        for block in self.blocks[1:]:
            x = block(x, residual, step)
        return _blocks.normalize(self.last_norm, x, residual)


def take_layers(model: Any, config: Any) -> Chain | None:
    if not _engine.takes("layers", "the decoder layers", lambda: _needs(model, config)):
        return None
    chain = Chain(model, config)
    if not all(_engine.takes("layers", "the decoder layers", each.needs) for each in chain.blocks):
        return None
    needs = (partial(_attention.decode_needs, each.module, config) for each in chain.attentions)
    if all(_engine.takes("attention", "decode attention", each) for each in needs):
        chain.has_attention = True
        _attention.PromptWatch.start()
    model.forward = chain
    return chain


def _needs(model: Any, config: Any) -> Needs:
    kind, parallel, promises = type(model), config.parallel_config, _engine.promises()
    return {
        f"one of {', '.join(_FAMILIES)}": (
            kind.__name__ in _FAMILIES and kind.__module__.startswith("vllm.")
        ),
        "plain norms": all(
            getattr(module, "ada_rms_norm_t_cond", None) is None for module in model.modules()
        ),
        "one GPU": parallel.world_size_across_dp == 1 and not parallel.use_ubatching,
        "LoRA to be off": config.lora_config is None,
        "speculative decoding to be off": config.speculative_config is None,
        "batch invariance to be off": not promises["batch_invariant"],
        "weights that are not offloaded": promises["constant_weights"],
        "16-bit activations": config.model_config.dtype in HALF_DTYPES,
        "a compilation mode other than stock torch.compile": (
            config.compilation_config.mode.name != "STOCK_TORCH_COMPILE"
        ),
    }
