"""`causal_conv1d_update` beside the torch operations that a model falls back to without it."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import conv1d, silu

import warpkiln as wk
from warpkiln.bench._suite import OURS, Call, Case, Suite, Trial, ring_length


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


def _prompt_trial(tokens: int, dim: int, width: int) -> Trial:
    """Four sequences, beside a kernel that only reads `x` and writes as much."""
    random = partial(torch.randn, device="cuda", dtype=torch.bfloat16)
    weight, bias, state = random(dim, width), random(dim), random(4, dim, width - 1)
    out = random(tokens, dim)
    ring = [random(tokens, dim) for _ in range(ring_length(out.nbytes))]
    keywords: dict[str, Any] = {
        "cu_seqlens": torch.arange(5, device="cuda") * tokens // 4,
        "has_initial_state": torch.zeros(4, dtype=torch.bool, device="cuda"),
    }
    expected = wk.reference.causal_conv1d_update(ring[0], state, weight, bias, "silu", **keywords)

    def ours(x: Tensor) -> Tensor:
        return wk.causal_conv1d_update(x, state, weight, bias, "silu", out=out, **keywords)

    def copy(x: Tensor) -> Tensor:
        torch.neg(x, out=out)
        return expected

    contestants: dict[str, Callable[[], Call]] = {OURS: lambda: ours, "copy": lambda: copy}
    return Trial(ring, expected.float(), contestants, bytes=2 * out.nbytes)


def _cases(shapes: Sequence[tuple[int, ...]]) -> list[Case]:
    steps = shapes or [(batch, 6144, 4) for batch in (1, 8, 64, 256)]
    prompts = [] if shapes else [(tokens, 10240, 4) for tokens in (512, 2048, 8192, 32768)]
    return [
        Case(group, "x".join(map(str, shape)), partial(trial, *shape))
        for group, trial, some in (("bf16", _trial, steps), ("prompts", _prompt_trial, prompts))
        for shape in some
    ]


SUITE = Suite(_cases, "BATCH,DIM,WIDTH")
