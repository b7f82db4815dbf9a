"""Attention for one token of each sequence in float64, one sequence at a time."""

from collections.abc import Iterator

import torch
from torch import Tensor


def sequences(
    k_cache: Tensor,
    block_table: Tensor,
    seq_lens: Tensor,
    cos_sin: Tensor | None,
    window: int | None,
) -> Iterator[tuple[int, int, Tensor, Tensor]]:
    """For each sequence but padding: its row, its last position, and its tokens' pages and slots.

    A page that is out of range is -1.
    """
    pages, page_size = k_cache.shape[:2]
    limit = block_table.shape[1] * page_size
    limit = limit if cos_sin is None else min(limit, len(cos_sin))
    for i, length in enumerate(seq_lens.tolist()):
        if 0 < length <= limit:
            at = torch.arange(max(length - (window or length), 0), length, device=k_cache.device)
            page = block_table[i, at // page_size].long()
            yield i, length - 1, page.masked_fill((page < 0) | (page >= pages), -1), at % page_size


def norm_and_rotate(x: Tensor, norm: Tensor | None, eps: float, angles: Tensor | None) -> Tensor:
    x = x.double()
    if norm is not None:
        x = x * (x.square().mean(-1, keepdim=True) + eps).rsqrt() * norm.double()
    if angles is None:
        return x
    half = len(angles) // 2
    cos, sin = angles[:half].double(), angles[half:].double()
    first, second, rest = x[..., :half], x[..., half : 2 * half], x[..., 2 * half :]
    return torch.cat([first * cos - second * sin, second * cos + first * sin, rest], -1)


def probabilities(logits: Tensor, sinks: Tensor | None) -> Tensor:
    """The softmax of `(kv_heads, group, tokens)`, which is 0 where every logit is -infinity."""
    sink = logits.new_full((*logits.shape[:2], 1), -torch.inf)
    if sinks is not None:
        sink = sinks.double().reshape(sink.shape)
    joined = torch.cat([logits, sink], -1)
    return joined.softmax(-1).masked_fill(joined == -torch.inf, 0)[..., :-1]


@torch.no_grad()
def decode_attention(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    block_table: Tensor,
    seq_lens: Tensor,
    *,
    k: Tensor | None = None,
    v: Tensor | None = None,
    q_norm: Tensor | None = None,
    k_norm: Tensor | None = None,
    eps: float = 1e-6,
    cos_sin: Tensor | None = None,
    scale: float | None = None,
    window: int | None = None,
    sinks: Tensor | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """As `warpkiln.decode_attention`. `out` may also be float64."""
    out = torch.zeros_like(q) if out is None else out.zero_()
    if out.numel() == 0:
        return out
    kv_heads, dim = k_cache.shape[2:]
    scale = dim**-0.5 if scale is None else scale
    for i, last, page, slot in sequences(k_cache, block_table, seq_lens, cos_sin, window):
        angles = None if cos_sin is None else cos_sin[last]
        if k is not None and v is not None and page[-1] >= 0:
            new = int(page[-1]), int(slot[-1])
            k_cache[new].copy_(norm_and_rotate(k[i], k_norm, eps, angles))
            v_cache[new].copy_(v[i])
        query = norm_and_rotate(q[i], q_norm, eps, angles).to(q.dtype).double()
        at = page[page >= 0], slot[page >= 0]
        keys, values = (cache[at].double().transpose(0, 1) for cache in (k_cache, v_cache))
        logits = scale * (query.reshape(kv_heads, -1, dim) @ keys.mT)
        out[i].copy_((probabilities(logits, sinks) @ values).flatten(0, 1))
    return out
