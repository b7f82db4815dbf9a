"""`moe`, from routed ids to the weighted sum, beside vLLM's back ends and FlashInfer.

The ring holds routings, so each call reads other experts than the one before it.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import cache, lru_cache, partial
from typing import Any

import torch
from torch import Tensor

import warpkiln as wk
from warpkiln.bench import _moe_peers
from warpkiln.bench._moe_layers import MODELS, Layer
from warpkiln.bench._moe_peers import Experts
from warpkiln.bench._suite import OURS, Call, Case, Suite, Trial

_TOKENS = (1, 4, 16, 64, 256, 4096)
_CHECKED_TOKENS = 2
_NVFP4_MODELS = ("Qwen3-30B-A3B", "Nemotron-3 Nano", "Qwen3-Next-80B")


def _ours(layer: Layer, call: dict[str, Any]) -> Experts:
    return lambda x, ids, weights: wk.moe(x, topk_ids=ids, topk_weights=weights, **call)


@lru_cache(maxsize=1)
def _field(layer: Layer) -> tuple[dict[str, Any], dict[str, Callable[[], Experts]]]:
    """A layer's cases share its weights, which peers are slow to rearrange."""
    makers: dict[str, Callable[[Layer, dict[str, Any]], Experts]] = {OURS: _ours}
    if layer.format == "fp8":
        makers["vllm triton"] = partial(_moe_peers.in_vllm, "triton")
        makers["flashinfer smallt"] = _moe_peers.flashinfer_smallt
        makers["flashinfer colonels"] = _moe_peers.flashinfer_colonels
    if layer.format == "e2m1":
        makers["vllm triton_kernels"] = partial(_moe_peers.in_vllm, "triton")
    if layer.format != "fp8":
        makers["vllm humming"] = partial(_moe_peers.in_vllm, "humming")
    call = layer.arguments()
    return call, {name: cache(partial(make, layer, call)) for name, make in makers.items()}


def _trial(layer: Layer, tokens: int, is_skewed: bool) -> Trial:
    call, makers = _field(layer)
    x = torch.randn(tokens, layer.hidden, device="cuda", dtype=torch.bfloat16)
    ring = [layer.routing(tokens, is_skewed) for _ in range(32 if tokens < 16 else 8)]

    def contestant(make: Callable[[], Experts]) -> Call:
        experts = make()
        return lambda routing: experts(x, *routing)[:_CHECKED_TOKENS]

    first, ids, weights = (t[:_CHECKED_TOKENS] for t in (x, *ring[0]))
    expected: Tensor = wk.reference.moe(first, topk_ids=ids, topk_weights=weights, **call)
    used = sum(len(ids.unique()) for ids, _ in ring) / len(ring)
    stored = sum(value.nbytes for name, value in call.items() if name.startswith("w_"))
    return Trial(
        ring=ring,
        expected=expected.float(),
        contestants={name: partial(contestant, make) for name, make in makers.items()},
        bytes=int(stored * used / layer.experts) + 2 * x.nbytes,
        flops=2 * tokens * layer.topk * layer.expert_values,
    )


def _group(layer: Layer, tokens: int) -> str:
    size = "up to 4" if tokens <= 4 else "5 to 256" if tokens <= 256 else "over 256"
    return f"{'FP8' if layer.format == 'fp8' else 'MXFP4'}, {size} tokens"


def _chosen(
    shapes: Sequence[tuple[int, ...]], models: Iterable[tuple[str, Layer]]
) -> list[tuple[str, Layer, int]]:
    chosen = [(f"{e}x{k}x{h}x{i}", Layer(e, k, h, i), tokens) for tokens, e, k, h, i in shapes]
    return chosen or [(*model, tokens) for model in models for tokens in _TOKENS]


def _cases(shapes: Sequence[tuple[int, ...]]) -> list[Case]:
    return [
        Case(
            _group(layer, tokens),
            f"{name}, {tokens}{', skewed' * is_skewed}",
            partial(_trial, layer, tokens, is_skewed),
        )
        for name, layer, tokens in _chosen(shapes, MODELS.items())
        for is_skewed in ((False, True) if tokens > 1 else (False,))
    ]


def _nvfp4_cases(shapes: Sequence[tuple[int, ...]]) -> list[Case]:
    models = [(name, MODELS[name]) for name in _NVFP4_MODELS]
    return [
        Case(
            "up to 64 tokens" if tokens <= 64 else "over 64 tokens",
            f"{name}, {tokens}",
            partial(_trial, layer._replace(format="nvfp4"), tokens, False),
        )
        for name, layer, tokens in _chosen(shapes, models)
    ]


SUITE = Suite(_cases, "TOKENS,EXPERTS,TOPK,HIDDEN,INNER")
NVFP4_SUITE = Suite(_nvfp4_cases, SUITE.shape)
