"""The convolution before Mamba's state update or its scan."""

import torch
from torch import Tensor

from warpkiln import _C, reference
from warpkiln.ops._dispatch import define_op, require_tensor


def _on_cpu(
    x: Tensor,
    conv_state: Tensor,
    weight: Tensor,
    out: Tensor,
    bias: Tensor | None,
    silu: bool,
    cache_seqlens: Tensor | None,
    conv_state_indices: Tensor | None,
    pad_slot_id: int,
    cu_seqlens: Tensor | None,
    has_initial_state: Tensor | None,
    num_accepted_tokens: Tensor | None,
) -> None:
    reference.causal_conv1d_update(
        x,
        conv_state,
        weight,
        bias,
        "silu" if silu else None,
        cache_seqlens,
        conv_state_indices,
        pad_slot_id=pad_slot_id,
        out=out,
        cu_seqlens=cu_seqlens,
        has_initial_state=has_initial_state,
        num_accepted_tokens=num_accepted_tokens,
    )


_update = define_op(
    "causal_conv1d_update(Tensor x, Tensor(a!) conv_state, Tensor weight, Tensor(b!) out,"
    " Tensor? bias, bool silu, Tensor? cache_seqlens, Tensor? conv_state_indices,"
    " int pad_slot_id, Tensor? cu_seqlens=None, Tensor? has_initial_state=None,"
    " Tensor? num_accepted_tokens=None) -> ()",
    _C.causal_conv1d_update,
    _on_cpu,
)


def causal_conv1d_update(
    x: Tensor,
    conv_state: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    activation: str | None = None,
    cache_seqlens: Tensor | None = None,
    conv_state_indices: Tensor | None = None,
    *,
    pad_slot_id: int = -1,
    out: Tensor | None = None,
    cu_seqlens: Tensor | None = None,
    has_initial_state: Tensor | None = None,
    num_accepted_tokens: Tensor | None = None,
) -> Tensor:
    """Convolve each channel's new inputs and those before them, and add them to `conv_state`.

    Values are bfloat16, float16 or float32, each on its own, and indices are int32 or int64.

    Args:
        x: `(batch, dim)`, `(batch, dim, tokens)`, or `(all tokens, dim)` with `cu_seqlens`.
        conv_state: `(slots, dim, length)`, oldest input first, with `length >= width - 1`.
        weight: `(dim, width)`. The last tap multiplies the newest input.
        bias: `(dim,)`.
        activation: None, or "silu", which is also called "swish".
        cache_seqlens: `(batch,)`. Makes `conv_state` a ring, in which `x` is written from
            `cache_seqlens % length` on. The caller advances it.
        conv_state_indices: Each sequence's slot, `(batch,)`. The default is slot i for sequence i.
        pad_slot_id: A sequence with this slot, or one out of range, gives zeros and touches no
            state.
        out: Like `x`, to write into. The default has the dtype of `x`.
        cu_seqlens: `(batch + 1,)`, the offsets of sequences of different lengths.
        has_initial_state: `(batch,)` in bool. Where it is false, the inputs before `x` are zeros,
            whatever the slot holds. The default is true.
        num_accepted_tokens: `(batch,)`, for speculative decoding. The `width - 1` inputs before `x`
            start at column `max(n - 1, 0)`. All of them but the first, and then `x`, are stored
            from column 0 on, so `length` is at least `width - 2 + tokens`.
    """
    require_tensor("x", x)
    if activation not in (None, "silu", "swish"):
        raise ValueError(f"activation is {activation!r}, expected None, 'silu' or 'swish'")
    if out is None:
        out = torch.empty_like(x)
    silu = activation is not None
    _update(
        x,
        conv_state,
        weight,
        out,
        bias,
        silu,
        cache_seqlens,
        conv_state_indices,
        pad_slot_id,
        cu_seqlens,
        has_initial_state,
        num_accepted_tokens,
    )
    return out
