"""`selective_state_replay` beside vLLM's ReplaySSM, FlashInfer's, and our plain update.

The sequences are spread evenly over the window, so one call costs what the mean step does.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

import warpkiln as wk
from warpkiln.bench._ssu import MODELS, layer_inputs
from warpkiln.bench._suite import OURS, Call, Case, Suite, Trial, ring_length

_WINDOW = 16


class _Contestants:
    """Each call takes a batch's slots, and returns the first sequence's output.

    Nothing of that sequence is cached, so the plain update gives the same, and no call but that
    one changes its state.
    """

    def __init__(self, shape: tuple[int, ...]) -> None:
        batch, heads, dim, dstate, groups = shape
        self.state_bytes = 4 * batch * heads * dim * dstate
        slots = batch * ring_length(self.state_bytes) + 1  # vLLM takes slot 0 for padding.
        random = partial(torch.randn, device="cuda")
        self.state = random(slots, heads, dim, dstate)
        order = torch.randperm(slots - 1, device="cuda") + 1
        self.ring = [row.int() for row in order.view(-1, batch)]
        inputs, weights = layer_inputs((batch,), *shape[1:])
        self.out = torch.empty_like(inputs["x"], memory_format=torch.contiguous_format)
        self.keywords = inputs | weights | {"out": self.out}
        self.pending = torch.arange(batch, device="cuda", dtype=torch.int32) % _WINDOW
        self.caches: dict[str, Any] = {
            "x_cache": random(slots, heads, _WINDOW, dim).bfloat16(),
            "dt_cache": random(slots, heads, _WINDOW).abs() / 16,
            "B_cache": random(slots, groups, _WINDOW, dstate).bfloat16(),
        }

    def calling(self, function: Callable[..., object], **changes: object) -> Call:
        keywords = self.keywords | changes

        def call(slots: Tensor) -> Tensor:
            function(self.state, state_batch_indices=slots, **keywords)
            return self.out[0]

        return call

    def ours(self) -> Call:
        by_head = {name: self.keywords[name][..., 0] for name in ("dt", "dt_bias")}
        by_head |= {"A": self.keywords["A"][:, 0, 0], "cache_seqlens": self.pending}
        return self.calling(wk.selective_state_replay, **by_head, **self.caches)

    def vllm(self) -> Call:
        from vllm.model_executor.layers.mamba.ops import (
            selective_state_update_replayssm_output_only as module,
        )

        return self.calling(
            module.selective_state_update_replayssm_output_only,
            **self.caches,
            bc_pre=self.state.new_empty(*self.keywords["B"].shape[:2], _WINDOW),
            write_pos=self.pending,
            is_flush=self.pending == _WINDOW - 1,
        )

    def flashinfer(self, algorithm: str) -> Call:
        """It keeps one token more, which here takes no time. Its counts are by slot."""
        from flashinfer.autotuner import autotune
        from flashinfer.mamba.checkpointing_ssu import checkpointing_ssu

        batch, heads, _ = self.out.shape
        changes = {n: pad(t, (0, 0) * (t.dim() - 3) + (1, 0)) for n, t in self.caches.items()}
        changes |= {name: self.keywords[name][:, None] for name in ("x", "dt", "B", "C", "out")}
        counts = self.pending.new_zeros(len(self.state))
        for slots in self.ring:
            counts[slots] = self.pending + 1
        changes |= {"ring_start": torch.zeros_like(counts), "prev_num_accepted_tokens": counts}
        changes |= {
            name: self.out.new_empty(batch, heads, 32, 8) for name in ("cb_scaled", "cb_old")
        }
        changes["cumAdt_vec"] = self.state.new_empty(batch, heads, 16)
        call = self.calling(checkpointing_ssu, **changes, algorithm=algorithm, enable_pdl=True)
        with autotune(algorithm == "auto"):
            call(self.ring[0])
        return call


def _trial(shape: tuple[int, ...]) -> Trial:
    field = _Contestants(shape)
    contestants: dict[str, Callable[[], Call]] = {
        OURS: field.ours,
        f"{OURS} plain": partial(field.calling, wk.selective_state_update),
        "vllm": field.vllm,
    }
    for algorithm in ("auto", "monolith", "two-kernel"):
        contestants[f"flashinfer {algorithm}"] = partial(field.flashinfer, algorithm)
    first = field.ring[0][:1].long()
    initial = field.state[first]
    only_first = pad(first, (0, shape[0] - 1), value=-1)
    return Trial(
        ring=field.ring,
        expected=field.calling(wk.reference.selective_state_update)(only_first).float(),
        contestants=contestants,
        bytes=field.state_bytes + field.state_bytes // _WINDOW,
        reset=lambda: (field.state.index_copy_(0, first, initial), field.out.zero_()),
    )


def _cases(shapes: Sequence[tuple[int, ...]]) -> list[Case]:
    shapes = shapes or [(batch, *model) for batch in (16, 64, 256) for model in MODELS[1:]]
    return [
        Case(f"batch {shape[0]}", "x".join(map(str, shape)), partial(_trial, shape))
        for shape in shapes
    ]


SUITE = Suite(_cases, "BATCH,HEADS,DIM,DSTATE,GROUPS")
