"""Attention for one new token of each sequence, over a paged cache."""

from typing import Any

from torch import Tensor

from warpkiln import _C, reference
from warpkiln.ops._dispatch import define_op, require_tensor

_KEYWORDS = ("out", "k", "v", "q_norm", "k_norm", "eps", "cos_sin", "scale", "window", "sinks")


def _on_cpu(*args: Any) -> None:
    reference.decode_attention(*args[:5], **dict(zip(_KEYWORDS, args[5:-1], strict=True)))


_attend = define_op(
    "decode_attention(Tensor q, Tensor(a!) k_cache, Tensor(b!) v_cache, Tensor block_table,"
    " Tensor seq_lens, Tensor(c!) out, Tensor? k, Tensor? v, Tensor? q_norm, Tensor? k_norm,"
    " float eps, Tensor? cos_sin, float? scale, int? window, Tensor? sinks, str? kernel) -> ()",
    _C.decode_attention,
    _on_cpu,
)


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
    kernel: str | None = None,
) -> Tensor:
    """Return `softmax(scale * q @ K.T) @ V` for the last token of each sequence.

    Args:
        q: `(batch, heads, dim)` in bfloat16, float16 or float32, with dim at most 256.
        k_cache: `(pages, page_size, kv_heads, dim)` in the dtype of `q`. `kv_heads` divides
            `heads`. A dense cache is one page a sequence.
        v_cache: Likewise.
        block_table: Each sequence's pages, `(batch, max_pages)` in int32 or int64. The tokens of a
            page that is out of range are left out.
        seq_lens: `(batch,)` in int32 or int64, counting the new token. A length of 0, or one that
            `block_table` or `cos_sin` has no place for, gives zeros and stores nothing.
        k: The new token's key, `(batch, kv_heads, dim)`. It is normed, rotated and stored at the
            sequence's last position before attention. Without it the caches are only read.
        v: The new token's value, which is stored with `k`.
        q_norm: `(dim,)`, the weights of an RMS norm of each head of `q`. None means no norm.
        k_norm: The same for `k`.
        eps: Of those norms.
        cos_sin: `(positions, rotary_dim)`, cosines first. Its row `seq_lens - 1` rotates column `i`
            of `q` and `k` with column `i + rotary_dim / 2`.
        scale: The default is `dim ** -0.5`.
        window: Attend only to so many of the last tokens, counting the new one.
        sinks: `(heads,)`, a further logit for each head, whose value is zero.
        out: Like `q`, to write into.
        kernel: A name from `warpkiln.kernels("decode_attention")`, to force that variant.
    """
    require_tensor("q", q)
    if out is None:
        out = q.new_empty(q.shape)
    new_token = (k, v, q_norm, k_norm, eps, cos_sin)
    _attend(
        q, k_cache, v_cache, block_table, seq_lens, out, *new_token, scale, window, sinks, kernel
    )
    return out
