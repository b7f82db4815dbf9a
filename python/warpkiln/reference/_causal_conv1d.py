"""The causal convolution step in float64, one sequence at a time."""

import torch
from torch import Tensor
from torch.nn.functional import silu

from warpkiln.reference._sequences import lookup, spans


@torch.no_grad()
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
    """As `warpkiln.causal_conv1d_update`. `out` may also be float64."""
    out = torch.zeros_like(x) if out is None else out.zero_()
    if out.numel() == 0:
        return out
    (dim, width), length = weight.shape, conv_state.shape[-1]
    # Each sequence's inputs and outputs, as (dim, tokens).
    if cu_seqlens is None:
        pairs = [(x[i].view(dim, -1), out[i].view(dim, -1)) for i in range(len(x))]
    else:
        pairs = [(x[span].T, out[span].T) for span in spans(cu_seqlens, len(x))]
    for i, (new, result) in enumerate(pairs):
        slot: int | None = i
        if conv_state_indices is not None:
            slot = lookup(conv_state_indices, i, 0, len(conv_state), pad_slot_id)
        # The inputs before x end at this column.
        end, tokens = length, new.shape[1]
        if num_accepted_tokens is not None:
            end = max(int(num_accepted_tokens[i]) - 1, 0) + width - 1
        if slot is None or tokens == 0 or end > length:
            continue
        oldest = 0 if cache_seqlens is None else int(cache_seqlens[i]) % max(length, 1)
        before = conv_state[slot].double().roll(-oldest, 1)[:, :end]
        if has_initial_state is not None and not has_initial_state[i]:
            before = torch.zeros_like(before)
        inputs = torch.cat([before, new.double()], 1)

        windows = inputs.unfold(1, width, 1)[:, -tokens:]
        y = (windows * weight.double()[:, None]).sum(-1)
        if bias is not None:
            y = y + bias.double()[:, None]
        result.copy_(silu(y) if activation else y)
        if num_accepted_tokens is None:
            turn = 0 if cache_seqlens is None else oldest + tokens
            conv_state[slot] = inputs[:, tokens:].roll(turn, 1)
        else:
            kept = inputs[:, end - width + 2 :][:, :length]
            conv_state[slot, :, : kept.shape[1]] = kept
    return out
