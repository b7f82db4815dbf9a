"""`selective_scan` beside the chunked scans of vLLM and mamba_ssm, which are written in Triton."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor

import warpkiln as wk
from warpkiln.bench._ssu import MODELS, layer_inputs
from warpkiln.bench._suite import OURS, Call, Case, Suite, Trial, ring_length

_CHECKED = 256  # The first tokens, whose output is compared. The reference takes them one by one.
_PEER_CHUNKS = (128, 256)  # Those that the models' configs name.


def _ints(values: Sequence[int]) -> Tensor:
    return torch.tensor(values, dtype=torch.int32, device="cuda")


class _Contestants:
    """Each call takes a layer's inputs, starts from zeros, and leaves a float32 state."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.batch, self.tokens, heads, dim, dstate, _ = shape
        lead = (self.batch, self.tokens)
        first, self.weights = layer_inputs(lead, *shape[2:])
        self.out = torch.empty_like(first["x"], memory_format=torch.contiguous_format)
        self.bytes = 2 * (self.out.nbytes + first["B"].nbytes) * (2 if heads == 1 else 1)
        others = ring_length(self.bytes) - 1
        self.ring = [first, *(layer_inputs(lead, *shape[2:])[0] for _ in range(others))]
        self.state = torch.empty(self.batch, heads, dim, dstate, device="cuda")
        self.fresh = torch.zeros(self.batch, dtype=torch.bool, device="cuda")

    def ours(self, kernel: str | None = None) -> Call:
        keywords: dict[str, Any] = self.weights | {"has_initial_state": self.fresh, "out": self.out}
        checked = self.out[:1, :_CHECKED]

        def call(inputs: dict[str, Any]) -> Tensor:
            wk.selective_scan(self.state, **inputs, **keywords, kernel=kernel)
            return checked

        return call

    def expected(self) -> Tensor:
        inputs: dict[str, Any] = {
            n: t[:1, :_CHECKED] for n, t in self.ring[0].items() if t is not None
        }
        zeros = torch.zeros_like(self.state[:1])
        return wk.reference.selective_scan(zeros, **inputs, **self.weights).float()

    def _by_head(self) -> dict[str, Any]:
        if self.state.shape[1] == 1:
            raise NotImplementedError("it needs one A and dt for each head")
        weights = {n: self.weights[n].flatten(1)[:, 0].contiguous() for n in ("A", "D", "dt_bias")}
        return weights | {"dt_softplus": True}

    def mamba_ssm(self, chunk: int) -> Call:
        from mamba_ssm.ops.triton.ssd_combined import mamba_chunk_scan_combined as scan

        keywords = self._by_head() | {"chunk_size": chunk, "return_final_states": True}

        def call(inputs: dict[str, Any]) -> Tensor:
            out: Tensor = scan(**inputs | {"dt": inputs["dt"][..., 0]}, **keywords)[0]
            return out[:1, :_CHECKED]

        return call

    def vllm(self, chunk: int) -> Call:
        from vllm.model_executor.layers.mamba.ops import ssd_combined

        lengths = [min(chunk, self.tokens - first) for first in range(0, self.tokens, chunk)]
        keywords = self._by_head() | {
            "chunk_size": chunk,
            "cu_seqlens": _ints([i * self.tokens for i in range(self.batch + 1)]),
            "cu_chunk_seqlens": _ints([0, *accumulate(lengths * self.batch)]),
            "last_chunk_indices": _ints([(i + 1) * len(lengths) - 1 for i in range(self.batch)]),
            "seq_idx": _ints([i for i in range(self.batch) for _ in lengths]),
            "out": self.out.flatten(0, 1),
            "state_dtype": torch.float32,
            "final_states_out": self.state,
            "final_state_indices": _ints(range(self.batch)),
        }

        def call(inputs: dict[str, Any]) -> Tensor:
            flat = {name: inputs[name].flatten(0, 1) for name in ("x", "B", "C")}
            dt = inputs["dt"][..., 0].flatten(0, 1)
            ssd_combined.mamba_chunk_scan_combined_varlen(**flat, dt=dt, **keywords)
            return self.out[:1, :_CHECKED]

        return call


def _trial(shape: tuple[int, ...]) -> Trial:
    field = _Contestants(shape)
    contestants: dict[str, Callable[[], Call]] = {OURS: field.ours}
    for chunk in _PEER_CHUNKS:
        contestants[f"vllm {chunk}"] = partial(field.vllm, chunk)
        contestants[f"mamba_ssm {chunk}"] = partial(field.mamba_ssm, chunk)
    return Trial(field.ring, field.expected(), contestants, field.bytes, reset=field.out.zero_)


def _cases(shapes: Sequence[tuple[int, ...]]) -> list[Case]:
    shapes = shapes or [(1, tokens, *model) for model in MODELS for tokens in (512, 4096, 32768)]
    return [
        Case(
            f"Mamba-{1 if shape[2] == 1 else 2}", "x".join(map(str, shape)), partial(_trial, shape)
        )
        for shape in shapes
    ]


SUITE = Suite(_cases, "BATCH,TOKENS,HEADS,DIM,DSTATE,GROUPS")
