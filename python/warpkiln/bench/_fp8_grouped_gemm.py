"""`fp8_grouped_gemm` beside DeepGEMM and Humming, each with the rows laid out as it likes.

Group sizes come from uniformly random routing. All experts together overflow L2, so one set of
weights serves as the ring. The layouts agree only on the first group, so that is what is checked.
"""

import json
from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

import warpkiln as wk
from warpkiln.bench._suite import OURS, Call, Case, Suite, Trial

# (E, N, K). DeepSeek-V3's 256 experts are shared out among eight GPUs.
_EXPERTS = [(32, 4096, 7168), (32, 7168, 2048), (128, 1536, 2048), (128, 2048, 768)]
_FEW_ROWS = 16
_DEEPGEMM_ALIGNMENT = 128


class _Contestants:
    def __init__(self, rows: int, experts: int, n: int, k: int) -> None:
        routing = torch.randint(experts, (rows * experts,), device="cuda")
        routing[0] = 0
        self.group = routing.sort().values
        self.counts = self.group.bincount(minlength=experts).int()
        self.ends = self.counts.cumsum(0).int()
        self.first = slice(int(self.counts[0]))
        self.rows, self.n = rows, n
        x = torch.randn(len(routing), k, device="cuda", dtype=torch.bfloat16)
        self.a, self.a_scale = wk.quantize_fp8(x)
        self.weight = torch.randn(experts, n, k, device="cuda", dtype=torch.bfloat16)
        self.b, self.b_scale = wk.quantize_fp8(self.weight, (128, 128))

    def ours(self) -> Call:
        out = self.weight.new_empty(len(self.a), self.n)
        return lambda b: wk.fp8_grouped_gemm(
            self.a, b, self.a_scale, self.b_scale, offsets=self.ends, out=out
        )[self.first]

    def deepgemm_masked(self) -> Call:
        import deep_gemm

        deep_gemm.set_pdl(True)
        padded = self._aligned(self.counts.max().expand_as(self.counts))
        a, a_scale, out = (t.unflatten(0, (len(padded), -1)) for t in self._padded(padded))
        a_scale = a_scale.mT.contiguous().mT
        first: Tensor = out[0][self.first]

        def call(b: Tensor) -> Tensor:
            deep_gemm.fp8_m_grouped_gemm_nt_masked(
                (a, a_scale), (b, self.b_scale), out, self.counts, self.rows
            )
            return first

        return call

    def deepgemm_contiguous(self) -> Call:
        import deep_gemm

        deep_gemm.set_pdl(True)
        padded = self._aligned(self.counts)
        a, a_scale, out = self._padded(padded)
        a_scale = a_scale.T.contiguous().T
        groups = torch.full((len(a),), -1, dtype=torch.int32, device="cuda")
        groups[self._places(padded)] = self.group.int()

        def call(b: Tensor) -> Tensor:
            deep_gemm.m_grouped_fp8_gemm_nt_contiguous((a, a_scale), (b, self.b_scale), out, groups)
            return out[self.first]

        return call

    def humming(self) -> Call:
        from humming.layer import HummingLayer
        from humming.tune import get_heuristics_config

        experts, n, k = self.b.shape
        fp8 = {"dtype": "float8e4m3", "group_size": 128}
        weights = {**fp8, "group_size_n": 128, "scale_dtype": "float32"}
        layer = HummingLayer(n, k, weights, fp8, num_experts=experts, torch_dtype=torch.bfloat16)
        layer.cuda().load_from_unquantized(self.weight)
        layer.transform()
        out = self.weight.new_empty(len(self.a), n)
        starts = torch.nn.functional.pad(self.ends, (1, 0)).long()
        kind = "grouped_contiguous"
        tuning = get_heuristics_config(layer.humming_config, len(self.a), gemm_type=kind)
        options = {
            "compute_config": json.dumps({"gemm_type": kind}),
            "tuning_config": json.dumps(tuning),
        }

        def call(_: Tensor) -> Tensor:
            layer(self.a, out, self.a_scale, expert_layout=starts, **options)
            return out[self.first]

        return call

    @staticmethod
    def _aligned(counts: Tensor) -> Tensor:
        return counts + -counts % _DEEPGEMM_ALIGNMENT

    def _places(self, padded: Tensor) -> Tensor:
        """Where each row goes when the groups have these sizes."""
        shift = padded.cumsum(0) - padded - (self.ends - self.counts)
        return torch.arange(len(self.a), device="cuda") + shift[self.group]

    def _padded(self, padded: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """a, a_scale and out, with groups of these sizes."""
        source = torch.zeros(int(padded.sum()), dtype=torch.long, device="cuda")
        source[self._places(padded)] = torch.arange(len(self.a), device="cuda")
        return self.a[source], self.a_scale[source], self.weight.new_empty(len(source), self.n)


def _trial(rows: int, experts: int, n: int, k: int) -> Trial:
    field = _Contestants(rows, experts, n, k)
    contestants: dict[str, Callable[[], Call]] = {
        OURS: field.ours,
        "deepgemm masked": field.deepgemm_masked,
        "deepgemm contiguous": field.deepgemm_contiguous,
        "humming": field.humming,
    }
    a, a_scale, total = field.a[field.first], field.a_scale[field.first], len(field.a)
    return Trial(
        ring=[field.b],
        expected=wk.reference.fp8_gemm(a, field.b[0], a_scale, field.b_scale[0]).float(),
        contestants=contestants,
        bytes=int(field.counts.count_nonzero()) * n * k + total * (k + 2 * n),
        flops=2 * total * n * k,
    )


def _cases(shapes: Sequence[tuple[int, ...]]) -> list[Case]:
    shapes = shapes or [(rows, *experts) for rows in (2, 16, 256, 1024) for experts in _EXPERTS]
    return [
        Case(
            f"{'up to' if rows <= _FEW_ROWS else 'over'} {_FEW_ROWS} rows an expert",
            f"{rows}x{n}x{k}, E={experts}",
            partial(_trial, rows, experts, n, k),
        )
        for rows, experts, n, k in sorted(shapes, key=lambda shape: shape[0])
    ]


SUITE = Suite(_cases, "ROWS,E,N,K")
