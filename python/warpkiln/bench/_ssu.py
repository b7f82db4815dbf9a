"""`selective_state_update` beside mamba_ssm and each of FlashInfer's algorithms."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

import warpkiln as wk
from warpkiln.bench._suite import OURS, Call, Case, Suite, Trial, ring_length

# (heads, dim, dstate, groups). One head means Mamba-1, whose A, dt and D vary by channel.
MODELS = [
    (1, 8192, 16, 1),  # Jamba
    (24, 64, 128, 1),  # mamba2-130m
    (64, 64, 128, 8),  # Nemotron-3 Nano
    (128, 64, 128, 8),  # Nemotron-H 8B
    (128, 80, 128, 8),  # Nemotron Nano v2
    (24, 128, 256, 1),  # Falcon-H1
]
_SMALL_BATCH = 8
_CHECKED = 4  # The sequences whose output is compared, since the reference takes them one by one.


def _random(*sizes: int, dtype: torch.dtype = torch.bfloat16) -> Tensor:
    return torch.randn(sizes, device="cuda", dtype=dtype)


def layer_inputs(
    lead: tuple[int, ...], heads: int, dim: int, dstate: int, groups: int
) -> tuple[dict[str, Any], dict[str, Any]]:
    """A layer's inputs for tokens of the shape `lead`, and its weights, in a model's layout."""
    channels, columns = (dim, dstate) if heads == 1 else (1, 1)
    widths = [heads * dim, groups * dstate, groups * dstate]
    x, B, C = _random(*lead, sum(widths)).tensor_split([widths[0], -widths[2]], -1)
    inputs: dict[str, Any] = {
        "x": x.unflatten(-1, (heads, dim)),
        "dt": _random(*lead, heads, channels).expand(*lead, heads, dim),
        "B": B.unflatten(-1, (groups, dstate)),
        "C": C.unflatten(-1, (groups, dstate)),
        "z": _random(*lead, heads, dim) if heads == 1 else None,  # Mamba-2 gates in its norm.
    }
    weights: dict[str, Any] = {
        "A": (-1 - torch.rand(heads, channels, columns, device="cuda")).expand(-1, dim, dstate),
        "D": _random(heads, channels).expand(heads, dim),
        "dt_bias": (_random(heads, channels) - 3).expand(heads, dim),
        "dt_softplus": True,
    }
    return inputs, weights


class _Contestants:
    """Each call takes a batch's slots, and returns some sequences' output at the last token."""

    def __init__(self, shape: tuple[int, ...], dtype: torch.dtype, verifying: bool) -> None:
        batch, self.tokens, heads, dim, dstate, groups = shape
        self.mamba1 = heads == 1
        self.state_bytes = batch * heads * dim * dstate * dtype.itemsize
        slots = batch * ring_length(self.state_bytes)
        self.state = _random(slots, heads, dim, dstate, dtype=dtype)
        self.ring = [row.int() for row in torch.randperm(slots, device="cuda").view(-1, batch)]

        lead = (batch, self.tokens) if self.tokens > 1 else (batch,)
        self.inputs, self.weights = layer_inputs(lead, heads, dim, dstate, groups)
        self.mode: dict[str, Any] = {}
        if verifying:
            buffer = self.state.new_empty(slots, self.tokens, heads, dim, dstate)
            self.mode = {"intermediate_states_buffer": buffer, "disable_state_update": True}

    def calling(self, function: Callable[..., object], **options: object) -> Call:
        out = torch.empty_like(self.inputs["x"], memory_format=torch.contiguous_format)
        last = out[:_CHECKED, -1] if self.tokens > 1 else out[:_CHECKED]
        keywords = {**self.inputs, **self.weights, **self.mode, **options, "out": out}

        def call(slots: Tensor) -> Tensor:
            function(self.state, state_batch_indices=slots, **keywords)
            return last

        return call

    def flashinfer(self, algorithm: str) -> Call:
        from flashinfer.mamba import selective_state_update

        if self.mamba1:  # It would say so itself, but only after compiling for a minute.
            raise NotImplementedError("it needs one A and dt for each head")
        steps = self.tokens if self.tokens > 1 else 0
        return self.calling(selective_state_update, cache_steps=steps, algorithm=algorithm)

    def mamba_ssm(self) -> Call:
        """It takes one token a call, so several tokens are several calls."""
        from mamba_ssm.ops.triton.selective_state_update import selective_state_update

        if self.mode:
            raise NotImplementedError("it keeps no intermediate states")
        steps = [self.inputs]
        if self.tokens > 1:
            given = {name: value for name, value in self.inputs.items() if value is not None}
            steps = [{n: value[:, t] for n, value in given.items()} for t in range(self.tokens)]

        def call(slots: Tensor) -> Tensor:
            for step in steps:
                out: Tensor = selective_state_update(
                    self.state, state_batch_indices=slots, **step, **self.weights
                )
            return out[:_CHECKED]

        return call


def _trial(shape: tuple[int, ...], dtype: torch.dtype, verifying: bool) -> Trial:
    field = _Contestants(shape, dtype, verifying)
    contestants: dict[str, Callable[[], Call]] = {
        OURS: partial(field.calling, wk.selective_state_update),
        "mamba_ssm": field.mamba_ssm,
    }
    for algorithm in ("simple", "vertical", "horizontal"):
        contestants[f"flashinfer {algorithm}"] = partial(field.flashinfer, algorithm)
    first = field.ring[0].long()
    initial = field.state[first]
    checked = first.clone()
    checked[_CHECKED:] = -1
    return Trial(
        ring=field.ring,
        expected=field.calling(wk.reference.selective_state_update)(checked).float(),
        contestants=contestants,
        bytes=field.state_bytes * (1 + (field.tokens if verifying else 1)),
        reset=lambda: field.state.index_copy_(0, first, initial),
    )


def _group(batch: int, tokens: int, verifying: bool) -> str:
    if tokens > 1:
        return f"{tokens} tokens" + ", each state kept" * verifying
    return f"batch {'<=' if batch <= _SMALL_BATCH else '>'} {_SMALL_BATCH}"


def _cases(shapes: Sequence[tuple[int, ...]]) -> list[Case]:
    problems = [(shape, False) for shape in shapes]
    if not shapes:
        problems = [((b, t, *m), False) for t in (1, 4) for b in (1, 8, 64, 256) for m in MODELS]
        problems += [((batch, 4, *MODELS[2]), True) for batch in (1, 8, 64)]
    return [
        Case(
            _group(shape[0], shape[1], verifying),
            f"{'x'.join(map(str, shape))} {name}",
            partial(_trial, shape, dtype, verifying),
        )
        for shape, verifying in problems
        for name, dtype in (("fp32", torch.float32), ("bf16", torch.bfloat16))
    ]


SUITE = Suite(_cases, "BATCH,TOKENS,HEADS,DIM,DSTATE,GROUPS")
