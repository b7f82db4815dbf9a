"""`fp8_gemm` beside DeepGEMM, FlashInfer and cuBLAS, each with the scale layout that it likes."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

import warpkiln as wk
from warpkiln import _C
from warpkiln.bench import _models
from warpkiln.bench._suite import OURS, Call, Case, Suite, Trial, ring_length

_DECODE = 64  # The largest M that counts as decoding.


class Contestants:
    def __init__(self, m: int, n: int, k: int) -> None:
        self.x = torch.randn(m, k, device="cuda", dtype=torch.bfloat16)
        self.a, self.a_scale = wk.quantize_fp8(self.x)
        weight = torch.randn(n, k, device="cuda", dtype=torch.bfloat16)
        self.b, self.b_scale = wk.quantize_fp8(weight, (128, 128))
        self.out = torch.empty(m, n, device="cuda", dtype=torch.bfloat16)

    def expected(self) -> Tensor:
        a = wk.reference.dequantize_fp8(self.a, self.a_scale)
        b = wk.reference.dequantize_fp8(self.b, self.b_scale, (128, 128))
        return (a @ b.T).float()

    def ours(self, from_bf16: bool, **options: Any) -> Call:
        a, a_scale = (self.x, None) if from_bf16 else (self.a, self.a_scale)
        gemm: Callable[..., Tensor] = partial(wk.fp8_gemm, **options) if options else wk.fp8_gemm
        return lambda b: gemm(a, b, a_scale, self.b_scale, out=self.out)

    def deepgemm(self, from_bf16: bool) -> Call:
        import deep_gemm

        deep_gemm.set_pdl(True)
        a_scale = self._transposed_scale(align=4).T[: len(self.a)]

        def call(b: Tensor) -> Tensor:
            deep_gemm.fp8_gemm_nt(
                (self.a, a_scale), (b, self.b_scale), self.out, compiled_dims="nk"
            )
            return self.out

        return self._quantizing(call, a_scale) if from_bf16 else call

    def cublas(self, from_bf16: bool) -> Call:
        a_scale = self._transposed_scale(align=1).T
        b_scale = torch.nn.functional.pad(self.b_scale, (0, -self.b_scale.shape[1] % 4)).T

        def call(b: Tensor) -> Tensor:
            return torch._scaled_mm(self.a, b.T, a_scale, b_scale, out_dtype=torch.bfloat16)

        return self._quantizing(call, a_scale) if from_bf16 else call

    def flashinfer(self, from_bf16: bool, backend: str = "deepgemm") -> Call:
        from flashinfer.gemm import fp8_blockscale_gemm_sm90 as gemm

        a, a_scale = (self.x, None) if from_bf16 else (self.a, self._transposed_scale(align=4))
        return lambda b: gemm(a, b, a_scale, self.b_scale, out=self.out, backend=backend)

    def _transposed_scale(self, align: int) -> Tensor:
        return torch.nn.functional.pad(self.a_scale.T, (0, -len(self.a) % align)).contiguous()

    def _quantizing(self, call: Call, a_scale: Tensor) -> Call:
        """For libraries that have no quantiser kernel: ours stands in."""

        def quantize_and_call(b: Tensor) -> Tensor:
            _C.quantize_fp8(self.x, self.a, a_scale, 1, False)
            return call(b)

        return quantize_and_call


def _trial(m: int, n: int, k: int, from_bf16: bool) -> Trial:
    field = Contestants(m, n, k)
    helped = " + our quantiser" if from_bf16 else ""
    contestants: dict[str, Callable[[], Call]] = {
        OURS: partial(field.ours, from_bf16),
        f"{OURS} constant_weights": partial(field.ours, from_bf16, constant_weights=True),
        f"{OURS} batch_invariant": partial(field.ours, from_bf16, batch_invariant=True),
        f"deepgemm{helped}": partial(field.deepgemm, from_bf16),
        f"cublas{helped}": partial(field.cublas, from_bf16),
        "flashinfer": partial(field.flashinfer, from_bf16),
        # It always quantises, and still wins some cases against FP8 activations.
        "flashinfer decode": partial(field.flashinfer, True, "specialized"),
    }
    return Trial(
        ring=[field.b.clone() for _ in range(ring_length(n * k))],
        expected=field.expected(),
        contestants=contestants,
        bytes=n * k + m * k * (2 if from_bf16 else 1) + 2 * m * n,
        flops=2 * m * n * k,
    )


def _cases(shapes: Sequence[tuple[int, ...]]) -> list[Case]:
    sizes = sorted(shapes) or [
        *_models.sizes(_models.DECODE_ROWS),
        *_models.sizes(_models.MIDDLE_ROWS, every=2),
        *_models.sizes(_models.PREFILL_ROWS, every=2),
    ]
    groups = [
        (f"M <= {_DECODE}, FP8 activations", range(_DECODE + 1), False),
        (f"M <= {_DECODE}, bf16 activations", range(_DECODE + 1), True),
        (f"{_DECODE} < M <= 512, FP8 activations", range(_DECODE + 1, 513), False),
        ("M > 512, FP8 activations", range(513, 1 << 31), False),
    ]
    return [
        Case(group, f"{m}x{n}x{k}", partial(_trial, m, n, k, from_bf16))
        for group, rows, from_bf16 in groups
        for m, n, k in sizes
        if m in rows
    ]


SUITE = Suite(_cases, "M,N,K")
