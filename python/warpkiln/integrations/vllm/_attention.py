"""All that stands between a layer's QKV product and its output product."""

from typing import Any

from torch import Tensor
from vllm import _custom_ops
from vllm.model_executor.layers.rotary_embedding import RotaryEmbedding

from warpkiln.integrations._servers import Needs
from warpkiln.integrations.vllm import _engine
from warpkiln.ops._decode_attention import decode_attention


def layer_needs(block: Any) -> Needs:
    """What both `decode` and `attend` assume of a model's attention module."""
    rope = getattr(block, "rotary_emb", None)
    return {
        "no RoPE, or a plain one that rotates halves": rope is None
        or (
            type(rope).forward_native is RotaryEmbedding.forward_native
            and rope.is_neox_style
            and not getattr(block, "do_llama_4_scaling", False)
        ),
        "heads of 64, 128 or 256": block.head_dim in (64, 128, 256),
        "causal attention": block.attn.attn_type == "decoder",
    }


def decode_needs(block: Any, config: Any) -> Needs:
    attention = block.attn
    if attention.attn_backend.get_name() != "FLASH_ATTN":
        return {"the FLASH_ATTN back end, whose cache it reads": False}
    model = config.model_config
    return {
        "a 16-bit cache": attention.kv_cache_torch_dtype == model.dtype,
        "a cache that no connector moves": config.kv_transfer_config is None,
        "a plain causal mask": model.rswa_window is None and not model.is_mm_prefix_lm,
    }


def decode(block: Any, qkv: Tensor, metadata: Any) -> Tensor:
    """One kernel, for a step in which every sequence has one token."""
    attention, dim = block.attn, block.head_dim
    q, k, v = qkv.view(len(qkv), -1, dim).split(_heads(attention), 1)
    caches = attention.kv_cache.transpose(1, 2).split(dim, -1)
    norms = {}
    if hasattr(block, "q_norm"):
        eps = block.q_norm.variance_epsilon
        norms = {"q_norm": block.q_norm.weight, "k_norm": block.k_norm.weight, "eps": eps}
    return decode_attention(
        q,
        caches[0],
        caches[1],
        metadata.block_table,
        metadata.seq_lens,
        k=k,
        v=v,
        cos_sin=_cos_sin(block),
        scale=attention.impl.scale,
        window=attention.sliding_window,
        sinks=attention.impl.sinks,
        **norms,
    ).flatten(1)


def attend(block: Any, qkv: Tensor, positions: Tensor) -> Tensor:
    """vLLM's kernels, for any step. Its norm and RoPE modules are fast only when compiled."""
    heads, dim, cos_sin = _heads(block.attn), block.head_dim, _cos_sin(block)
    q, k, v = qkv.split([count * dim for count in heads], 1)
    if hasattr(block, "q_norm"):
        norms = (block.q_norm.variance_epsilon, block.q_norm.weight, block.k_norm.weight)
        _custom_ops.fused_qk_norm_rope(qkv, *heads, dim, *norms, cos_sin, True, positions)
    elif cos_sin is not None:
        _custom_ops.rotary_embedding(positions, q, k, dim, cos_sin, True)
    result: Tensor = block.attn(q, k, v)
    return result


def _cos_sin(block: Any) -> Tensor | None:
    return block.rotary_emb.cos_sin_cache if hasattr(block, "rotary_emb") else None


def _heads(attention: Any) -> list[int]:
    return [attention.num_heads, attention.num_kv_heads, attention.num_kv_heads]


class PromptWatch:
    """Tells a prompt of which one token is left from a decode step, which vLLM does not.

    With prefix caching, such a prompt may attend to a token that another sequence stores in the
    same step. `decode` stores and reads in one kernel, so vLLM's attention must take that step.
    """

    has_prompt = False

    @classmethod
    def start(cls) -> None:
        from vllm.v1.worker.gpu.model_runner import GPUModelRunner

        _engine.after(GPUModelRunner, "gather_batch_req_state", _watch)


def _watch(runner: Any, result: tuple[Any, int | None]) -> tuple[Any, int | None]:
    state = result[0]
    is_shared = runner.cache_config.enable_prefix_caching
    PromptWatch.has_prompt = bool(is_shared and state is not None and state.has_prefill)
    if PromptWatch.has_prompt:  # Keep the step out of the decode graphs.
        return state._replace(decode_graph_eligible=False), None
    return result
