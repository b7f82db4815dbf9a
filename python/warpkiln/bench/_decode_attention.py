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
        self.rows = torch.arange(batch + 1, device="cuda", dtype=torch.int32)
        self.qkv = random(batch, sum(sizes), dim)
        self.q, self.k, self.v = self.qkv.split(sizes, 1)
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

    def flashinfer_prologue(self) -> Call:
        """Norms, rotates and stores, and returns the query. It is four kernels."""
        import flashinfer

        starts, indices, last = self._ragged_table()
        rows, positions, dim = self.rows[:-1], self.lengths - 1, self.q.shape[2]

        def call(cache: Tensor) -> Tensor:
            q: Tensor = flashinfer.rmsnorm(self.q, self.q_norm, _EPS, enable_pdl=True)
            k = flashinfer.rmsnorm(self.k, self.k_norm, _EPS, enable_pdl=True)
            flashinfer.apply_rope_with_cos_sin_cache_inplace(
                positions, q.flatten(1), k.flatten(1), dim, self.cos_sin
            )
            flashinfer.append_paged_kv_cache(
                k, self.v, rows, positions, cache.unbind(), indices, starts, last
            )
            return q

        return call

    def vllm_prologue(self) -> Call:
        """The same in one kernel."""
        from vllm._custom_ops import fused_qknorm_rope_cache

        positions = self.lengths.long() - 1
        slots = self.table[:, -1] * _PAGE + positions % _PAGE
        inputs = (self.qkv.flatten(1), self.q_norm, self.k_norm, self.cos_sin.bfloat16())
        _, heads, dim = self.q.shape
        sizes = (heads, self.k.shape[1], dim, dim)

        def call(cache: Tensor) -> Tensor:
            q: Tensor = fused_qknorm_rope_cache(*inputs, positions, slots, *cache, *sizes, _EPS)[0]
            return q.view_as(self.q)

        return call

    def flashinfer(self, backend: str, make_prologue: Callable[[], Call]) -> Call:
        import flashinfer

        prologue, (_, heads, dim) = make_prologue(), self.q.shape
        workspace = torch.zeros(128 << 20, dtype=torch.uint8, device="cuda")
        wrapper = flashinfer.BatchDecodeWithPagedKVCacheWrapper(
            workspace, use_tensor_cores=True, backend=backend
        )
        sizes = (heads, self.k.shape[1], dim, _PAGE)
        wrapper.plan(*self._ragged_table(), *sizes, q_data_type=self.q.dtype)
        return lambda cache: wrapper.run(prologue(cache), cache.unbind(), enable_pdl=True)

    def flash_attention(self) -> Call:
        """Its schedule is made once for all layers, as in vLLM, and so is not timed."""
        from vllm.vllm_flash_attn import flash_attn_varlen_func, get_scheduler_metadata

        prologue, (batch, heads, dim) = self.vllm_prologue(), self.q.shape
        sizes = (batch, 1, self.tokens, heads, self.k.shape[1], dim)
        schedule = get_scheduler_metadata(
            *sizes, self.lengths, cu_seqlens_q=self.rows, page_size=_PAGE, causal=True
        )
        attend = partial(
            flash_attn_varlen_func,
            max_seqlen_q=1,
            cu_seqlens_q=self.rows,
            max_seqlen_k=self.tokens,
            seqused_k=self.lengths,
            causal=True,
            block_table=self.table,
            scheduler_metadata=schedule,
            fa_version=3,
        )
        return lambda cache: attend(prologue(cache), *cache)

    def _ragged_table(self) -> tuple[Tensor, Tensor, Tensor]:
        last = (self.lengths - 1) % _PAGE + 1
        return self.rows * self.table.shape[1], self.table.flatten(), last


def _trial(*shape: int) -> Trial:
    step = _Step(*shape)
    ring = [step.cache, *(step.cache.clone() for _ in range(ring_length(step.cache.nbytes) - 1))]
    contestants: dict[str, Callable[[], Call]] = {OURS: lambda: step.ours}
    contestants["torch"] = partial(step.in_torch, ring)
    contestants["vllm fa3"] = step.flash_attention
    for backend in ("fa2", "fa3"):
        attend = partial(step.flashinfer, backend)
        contestants[f"flashinfer {backend}"] = partial(attend, step.flashinfer_prologue)
        contestants[f"flashinfer {backend} after vllm"] = partial(attend, step.vllm_prologue)
    expected = step.in_torch(ring[:1])(ring[0]).float()
    return Trial(ring, expected, contestants, bytes=step.cache.nbytes)


def _cases(shapes: Sequence[tuple[int, ...]]) -> list[Case]:
    return [
        Case("{} heads on {} of {}".format(*rest), f"{b}x{t}", partial(_trial, b, t, *rest))
        for b, t, *rest in shapes or [(*load, *model) for model in _MODELS for load in _LOADS]
    ]


SUITE = Suite(_cases, "BATCH,TOKENS,HEADS,KV_HEADS,DIM")
