"""`decode_attention` beside peers' attention with their norm, rotation and cache kernels."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import rms_norm, scaled_dot_product_attention

import warpkiln as wk
from warpkiln.bench._suite import OURS, Call, Case, Suite, Trial, ring_length

_PAGE, _EPS = 16, 1e-6
_MODELS = [(32, 8, 128), (32, 4, 128), (64, 8, 64)]
_LOADS = [(1, 512), (4, 512), (16, 512), (64, 512), (256, 512)]
_LOADS += [(1, 4096), (16, 4096), (256, 4096), (1, 32768), (16, 32768)]


class _Step:
    """A layer's inputs. A cache is `(2, pages, page, kv_heads, dim)`, with its pages shuffled."""

    def __init__(self, batch: int, tokens: int, heads: int, kv_heads: int, dim: int) -> None:
        random = partial(torch.randn, device="cuda", dtype=torch.bfloat16)
        self.tokens, pages = tokens, -(-tokens // _PAGE)
        self.cache = random(2, batch * pages, _PAGE, kv_heads, dim)
        self.table = torch.randperm(batch * pages, device="cuda").int().view(batch, pages)
        self.lengths = self.table.new_full((batch,), tokens)
        sizes = [heads, kv_heads, kv_heads]
        self.q, self.k, self.v = random(batch, sum(sizes), dim).split(sizes, 1)
        self.q_norm, self.k_norm = 1 + random(2, dim) / 8
        angles = 7 * torch.rand(tokens, dim // 2, device="cuda")
        self.cos_sin = torch.cat([angles.cos(), angles.sin()], 1)

    def ours(self, cache: Tensor) -> Tensor:
        return wk.decode_attention(
            self.q,
            cache[0],
            cache[1],
            self.table,
            self.lengths,
            k=self.k,
            v=self.v,
            q_norm=self.q_norm,
            k_norm=self.k_norm,
            cos_sin=self.cos_sin,
        )

    def in_torch(self, ring: Sequence[Tensor]) -> Call:
        """torch has no paged attention, so it gets a dense copy of each cache."""
        dense = {
            cache: cache[:, self.table].flatten(2, 3).transpose(2, 3).contiguous() for cache in ring
        }
        cos, sin = self.cos_sin[-1].bfloat16().chunk(2)
        cos, sin = torch.cat([cos, cos]), torch.cat([-sin, sin])

        def prepared(x: Tensor, weight: Tensor) -> Tensor:
            x = rms_norm(x, weight.shape, weight, _EPS)
            return torch.addcmul(x * cos, x.roll(len(weight) // 2, -1), sin)

        def call(cache: Tensor) -> Tensor:
            keys, values = dense[cache][..., : self.tokens, :]
            keys[:, :, -1], values[:, :, -1] = prepared(self.k, self.k_norm), self.v
            query = prepared(self.q, self.q_norm)[:, :, None]
            return scaled_dot_product_attention(query, keys, values, enable_gqa=True)[:, :, 0]

        return call

    def flashinfer(self, backend: str) -> Call:
        import flashinfer

        (batch, pages), (heads, dim) = self.table.shape, self.q.shape[1:]
        rows = torch.arange(batch + 1, device="cuda", dtype=torch.int32)
        starts, indices, positions = rows * pages, self.table.flatten(), self.lengths - 1
        last = positions % _PAGE + 1
        workspace = torch.zeros(128 << 20, dtype=torch.uint8, device="cuda")
        wrapper = flashinfer.BatchDecodeWithPagedKVCacheWrapper(
            workspace, use_tensor_cores=True, backend=backend
        )
        sizes = (heads, self.k.shape[1], dim, _PAGE)
        wrapper.plan(starts, indices, last, *sizes, q_data_type=self.q.dtype)

        def call(cache: Tensor) -> Tensor:
            q = flashinfer.rmsnorm(self.q, self.q_norm, _EPS, enable_pdl=True)
            k = flashinfer.rmsnorm(self.k, self.k_norm, _EPS, enable_pdl=True)
            flashinfer.apply_rope_with_cos_sin_cache_inplace(
                positions, q.view(batch, -1), k.view(batch, -1), dim, self.cos_sin
            )
            caches = cache.unbind()
            flashinfer.append_paged_kv_cache(
                k, self.v, rows[:-1], positions, caches, indices, starts, last
            )
            result: Tensor = wrapper.run(q, caches, enable_pdl=True)
            return result

        return call


def _trial(*shape: int) -> Trial:
    step = _Step(*shape)
    ring = [step.cache, *(step.cache.clone() for _ in range(ring_length(step.cache.nbytes) - 1))]
    contestants: dict[str, Callable[[], Call]] = {OURS: lambda: step.ours}
    contestants["torch"] = partial(step.in_torch, ring)
    contestants |= {f"flashinfer {name}": partial(step.flashinfer, name) for name in ("fa2", "fa3")}
    expected = step.in_torch(ring[:1])(ring[0]).float()
    return Trial(ring, expected, contestants, bytes=step.cache.nbytes)


def _cases(shapes: Sequence[tuple[int, ...]]) -> list[Case]:
    return [
        Case("{} heads on {} of {}".format(*rest), f"{b}x{t}", partial(_trial, b, t, *rest))
        for b, t, *rest in shapes or [(*load, *model) for model in _MODELS for load in _LOADS]
    ]


SUITE = Suite(_cases, "BATCH,TOKENS,HEADS,KV_HEADS,DIM")
