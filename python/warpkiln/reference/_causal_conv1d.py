"""The causal convolution step in float64, one sequence at a time."""

import torch
from torch import Tensor
from torch.nn.functional import silu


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
) -> Tensor:
    """As `warpkiln.causal_conv1d_update`. `out` may also be float64."""
    out = torch.zeros_like(x) if out is None else out.zero_()
    if out.numel() == 0:
        return out
    (dim, width), length = weight.shape, conv_state.shape[-1]
    for i in range(len(x)):
        slot = i if conv_state_indices is None else int(conv_state_indices[i])
        if conv_state_indices is not None and (
            slot == pad_slot_id or not 0 <= slot < len(conv_state)
        ):
            continue
        new = x[i].double().reshape(dim, -1)
        tokens = new.shape[1]
        oldest = 0 if cache_seqlens is None else int(cache_seqlens[i]) % max(length, 1)
        inputs = torch.cat([conv_state[slot].double().roll(-oldest, 1), new], 1)

        windows = inputs.unfold(1, width, 1)[:, -tokens:]
        y = (windows * weight.double()[:, None]).sum(-1)
        if bias is not None:
            y = y + bias.double()[:, None]
        out[i].copy_((silu(y) if activation else y).reshape(out[i].shape))
        conv_state[slot] = inputs[:, tokens:].roll(
            0 if cache_seqlens is None else oldest + tokens, 1
        )
    return out
