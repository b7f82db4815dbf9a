"""The kernels that a whole model can run on: ours, the references, or the fastest peers'."""

import statistics
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

import warpkiln as wk
from warpkiln import _C
from warpkiln.bench._suite import ring_length
from warpkiln.bench._timing import Replay

Kernel = Callable[..., Tensor]


@dataclass(frozen=True)
class Kernels:
    """Each takes first what a layer owns: its weight, or its state."""

    linear: Kernel  # (weight, scale, x), in block-scaled FP8 from bfloat16.
    head: Kernel  # (weight, x), in bfloat16.
    state_update: Kernel  # As `selective_state_update`.


def ours(**options: Any) -> Kernels:
    return Kernels(
        lambda weight, scale, x: wk.fp8_gemm(x, weight, None, scale, **options),
        lambda weight, x: wk.gemm(x, weight, trans_b=True),
        wk.selective_state_update,
    )


def _cublas_head(weight: Tensor, x: Tensor) -> Tensor:
    return x @ weight.T


REFERENCE = Kernels(
    lambda weight, scale, x: wk.reference.fp8_gemm(x, weight, None, scale),
    _cublas_head,
    wk.reference.selective_state_update,
)


def _quantized(x: Tensor, align: int) -> tuple[Tensor, Tensor]:
    """DeepGEMM and cuBLAS have no quantiser. Ours writes the transposed scales that they want."""
    m, k = x.shape
    a = torch.empty_like(x, dtype=torch.float8_e4m3fn)
    scale = x.new_empty(k // 128, m + -m % align, dtype=torch.float32).T[:m]
    _C.quantize_fp8(x, a, scale, 1, False)
    return a, scale


def _deepgemm(weight: Tensor, scale: Tensor, x: Tensor) -> Tensor:
    import deep_gemm

    deep_gemm.set_pdl(True)
    out = x.new_empty(len(x), len(weight))
    deep_gemm.fp8_gemm_nt(_quantized(x, 4), (weight, scale), out, compiled_dims="nk")
    return out


def _cublas(weight: Tensor, scale: Tensor, x: Tensor) -> Tensor:
    a, a_scale = _quantized(x, 1)
    return torch._scaled_mm(a, weight.T, a_scale, scale.T, out_dtype=x.dtype)


def _flashinfer(weight: Tensor, scale: Tensor, x: Tensor, *, backend: str) -> Tensor:
    from flashinfer.gemm import fp8_blockscale_gemm_sm90

    out = x.new_empty(len(x), len(weight))
    fp8_blockscale_gemm_sm90(x, weight, None, scale, out=out, backend=backend)
    return out


def _mamba_ssm(state: Tensor, x: Tensor, **inputs: Any) -> Tensor:
    from mamba_ssm.ops.triton.selective_state_update import selective_state_update

    out: Tensor = selective_state_update(state, x, **inputs)
    return out


def _flashinfer_update(state: Tensor, x: Tensor, **inputs: Any) -> Tensor:
    from flashinfer.mamba import selective_state_update

    out = x.new_empty(x.shape)
    selective_state_update(state, x, **inputs, out=out)
    return out


_LINEARS: dict[str, Kernel] = {
    "deepgemm": _deepgemm,
    "cublas": _cublas,
    "flashinfer": partial(_flashinfer, backend="deepgemm"),
    "flashinfer decode": partial(_flashinfer, backend="specialized"),
}
_STATE_UPDATES: dict[str, Kernel] = {"mamba_ssm": _mamba_ssm} | {
    f"flashinfer {algorithm}": partial(_flashinfer_update, algorithm=algorithm)
    for algorithm in ("simple", "vertical", "horizontal")
}


class NoPeerError(LookupError):
    pass


class FastestPeer:
    """Times the candidates when it first meets a shape, and from then on runs the winner."""

    def __init__(self, candidates: dict[str, Kernel]) -> None:
        self._candidates = candidates
        self.winners: dict[torch.Size, str] = {}

    def __call__(self, own: Tensor, *args: Any, **keywords: Any) -> Tensor:
        if own.shape not in self.winners:
            times = self._times(own, args, keywords)
            if not times:
                raise NoPeerError(f"none of {', '.join(self._candidates)} serves this case")
            self.winners[own.shape] = min(times, key=times.__getitem__)
        return self._candidates[self.winners[own.shape]](own, *args, **keywords)

    def _times(self, own: Tensor, args: Any, keywords: Any) -> dict[str, float]:
        ring = [own.clone() for _ in range(ring_length(own.nbytes))]
        replays = {}
        for name, kernel in self._candidates.items():

            def call(copy: Tensor, kernel: Kernel = kernel) -> Tensor:
                return kernel(copy, *args, **keywords)

            with suppress(Exception):  # Peers refuse a case with any kind of exception.
                call(ring[0])
                replays[name] = Replay(call, ring)
        turns = [
            {name: replay.microseconds() for name, replay in replays.items()} for _ in range(3)
        ]
        return {name: statistics.median(turn[name] for turn in turns) for name in replays}


def fastest_peers(step: Callable[[Kernels], object]) -> tuple[Kernels, list[str]]:
    """The best kernel for each layer of this step, and the winners' names."""
    linear, update = FastestPeer(_LINEARS), FastestPeer(_STATE_UPDATES)
    kernels = Kernels(linear, _cublas_head, update)
    step(kernels)
    return kernels, sorted({*linear.winners.values(), *update.winners.values()})
