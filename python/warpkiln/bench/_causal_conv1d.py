"""`causal_conv1d_update` beside the torch operations that a model falls back to without it."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import conv1d, silu

import warpkiln as wk
from warpkiln.bench._suite import OURS, Case, Suite, Trial, ring_length


def _trial(batch: int, dim: int, width: int) -> Trial:
    random = partial(torch.randn, device="cuda", dtype=torch.bfloat16)
    x, weight, bias = random(batch, dim, 1), random(dim, width), random(dim)
    initial = random(batch, dim, width)
    ring = [initial.clone() for _ in range(ring_length(initial.nbytes))]

    def ours(state: Tensor) -> Tensor:
        return wk.causal_conv1d_update(x, state, weight, bias, "silu")

    def in_torch(state: Tensor) -> Tensor:
        state.copy_(torch.cat([state[..., 1:], x], -1))
        return silu(conv1d(state, weight[:, None], bias, groups=dim))

    return Trial(
        ring=ring,
        expected=in_torch(initial.clone()).float(),
        contestants={OURS: lambda: ours, "torch": lambda: in_torch},
        bytes=2 * (initial.nbytes + x.nbytes),
        reset=lambda: ring[0].copy_(initial),
    )


def _cases(shapes: Sequence[tuple[int, ...]]) -> list[Case]:
    shapes = shapes or [(batch, 6144, 4) for batch in (1, 8, 64, 256)]
    return [Case("bf16", "x".join(map(str, shape)), partial(_trial, *shape)) for shape in shapes]


SUITE = Suite(_cases, "BATCH,DIM,WIDTH")
