"""From the `seq_idx` of Mamba's packages, which labels each token, to the offsets of our ops."""

import torch
from torch import Tensor


def require_shape(name: str, tensor: Tensor | None, *shapes: tuple[int, ...]) -> None:
    """For arguments that we reshape or copy, so that the op cannot check them under their names."""
    if tensor is not None and tensor.shape not in shapes:
        expected = " or ".join(map(str, shapes))
        raise ValueError(f"{name} has shape {tuple(tensor.shape)}, expected {expected}")


def offsets_of(seq_idx: Tensor, batch: int, tokens: int) -> Tensor:
    """Where each run of equal labels starts, with the rows laid end to end, and the total.

    The number of runs is known only on the GPU, so this waits for it.
    """
    require_shape("seq_idx", seq_idx, (batch, tokens))
    starts = torch.ones(batch * tokens + 1, dtype=torch.bool, device=seq_idx.device)
    starts[:-1].view(batch, tokens)[:, 1:] = seq_idx[:, 1:] != seq_idx[:, :-1]
    return starts.nonzero()[:, 0]


def runs_at(offsets: Tensor, tokens: Tensor) -> Tensor:
    """The run that each of these tokens is in."""
    return torch.searchsorted(offsets, tokens.long(), right=True) - 1
