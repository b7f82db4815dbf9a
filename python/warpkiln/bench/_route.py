"""`route` beside the torch operations of a model's router, and FlashInfer's for DeepSeek-V3."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

import warpkiln as wk
from warpkiln.bench._suite import OURS, Call, Case, Suite, Trial, ring_length

_GROUPS, _TOPK_GROUPS, _SCALE = 8, 4, 2.5  # DeepSeek-V3's.
_TOKENS = (1, 64, 4096)


def _logits(tokens: int, experts: int) -> list[Tensor]:
    count = ring_length(4 * tokens * experts)
    return [torch.randn(tokens, experts, device="cuda") for _ in range(count)]


def _softmax_trial(tokens: int, experts: int, topk: int) -> Trial:
    def in_torch(logits: Tensor) -> Tensor:
        return logits.topk(topk).values.softmax(-1)

    ring = _logits(tokens, experts)
    contestants = {OURS: lambda: lambda x: wk.route(x, topk)[1], "torch": lambda: in_torch}
    return Trial(ring, in_torch(ring[0]), contestants, bytes=ring[0].nbytes)


def _grouped_trial(tokens: int, experts: int, topk: int) -> Trial:
    ring, bias = _logits(tokens, experts), torch.randn(experts, device="cuda") / 8

    def ours(logits: Tensor) -> Tensor:
        return wk.route(
            logits,
            topk,
            scoring="sigmoid",
            bias=bias,
            groups=_GROUPS,
            topk_groups=_TOPK_GROUPS,
            scale=_SCALE,
        )[1]

    def in_torch(logits: Tensor) -> Tensor:
        scores = logits.sigmoid()
        merits = (scores + bias).view(tokens, _GROUPS, -1)
        closed = merits.topk(2).values.sum(-1).topk(_GROUPS - _TOPK_GROUPS, largest=False).indices
        merits.scatter_(1, closed[..., None].expand(-1, -1, merits.shape[-1]), -torch.inf)
        chosen = scores.gather(1, merits.flatten(1).topk(topk).indices)
        return chosen * (_SCALE / chosen.sum(-1, keepdim=True))

    def flashinfer() -> Call:
        from flashinfer.fused_moe import fused_topk_deepseek

        weights = ring[0].new_empty(tokens, topk)
        ids = torch.empty_like(weights, dtype=torch.int32)

        def call(logits: Tensor) -> Tensor:
            fused_topk_deepseek(logits, bias, _GROUPS, _TOPK_GROUPS, topk, _SCALE, weights, ids)
            return weights

        return call

    contestants = {OURS: lambda: ours, "torch": lambda: in_torch, "flashinfer": flashinfer}
    return Trial(ring, in_torch(ring[0]), contestants, bytes=ring[0].nbytes)


def _cases(shapes: Sequence[tuple[int, ...]]) -> list[Case]:
    softmax = shapes or [(tokens, *model) for model in ((128, 8), (32, 4)) for tokens in _TOKENS]
    grouped = [] if shapes else [(tokens, 256, 8) for tokens in _TOKENS]
    return [
        Case(group, "x".join(map(str, shape)), partial(trial, *shape))
        for group, trial, chosen in (
            ("softmax", _softmax_trial, softmax),
            ("sigmoid in groups", _grouped_trial, grouped),
        )
        for shape in chosen
    ]


SUITE = Suite(_cases, "TOKENS,EXPERTS,TOPK")
