"""`mx_gemm` with MXFP4 or NVFP4 weights and bf16 activations, beside Humming with the same."""

import copy
import json
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor

import warpkiln as wk
from warpkiln.bench import _models
from warpkiln.bench._suite import OURS, Call, Case, Suite, Trial, ring_length

_GPT_OSS = [(5760, 2880), (2880, 2880)]
_EXPERTS, _TOP_K = 32, 4  # gpt-oss-20b.
_HUMMING_SCALES = {
    "e2m1": {"group_size": 32, "scale_dtype": "float8e8m0"},
    "nvfp4": {"group_size": 16, "scale_dtype": "float8e4m3", "scale_2_type": "tensor"},
}


class _Contestants:
    """Each keeps its own copies of the weights, so an item of the ring is an index."""

    def __init__(self, m: int, n: int, k: int, experts: int, format: str) -> None:
        self.experts, self.n, self.k, self.format = experts, n, k, format
        self.x = torch.randn(m, k, device="cuda", dtype=torch.bfloat16)
        self.out = torch.empty(m, n, device="cuda", dtype=torch.bfloat16)
        shape = (experts, n, k) if experts else (n, k)
        weight = torch.randn(shape, device="cuda", dtype=torch.bfloat16)
        self.global_scale: Tensor | None = None
        if format == "nvfp4":
            self.b, self.b_scale, self.global_scale = wk.quantize_nvfp4(weight)
        else:
            self.b, self.b_scale = wk.quantize_mx(weight, format)
        self.offsets, used = None, 1
        if experts:
            chosen = torch.rand(m // _TOP_K, experts, device="cuda").topk(_TOP_K).indices
            counts = chosen.flatten().bincount(minlength=experts)
            self.offsets, used = counts.cumsum(0).int(), int(counts.count_nonzero())
        self.weight_bytes = used * (self.b.nbytes + self.b_scale.nbytes) // max(experts, 1)
        self.ring = range(ring_length(self.weight_bytes))

    def run(self, function: Callable[..., Tensor], b: Tensor, scale: Tensor, out: Tensor) -> Tensor:
        options = {"b_format": self.format, "b_global_scale": self.global_scale}
        return function(self.x, b, None, scale, offsets=self.offsets, out=out, **options)

    def ours(self) -> Call:
        copies = [(self.b.clone(), self.b_scale.clone()) for _ in self.ring]
        return lambda i: self.run(wk.mx_gemm, *copies[i], self.out)

    def humming(self, pdl: bool = False) -> Call:
        from humming.tune import get_heuristics_config

        layers = self._humming_layers
        kind = "grouped_contiguous" if self.experts else "dense"
        tuning = get_heuristics_config(layers[0].humming_config, len(self.x), gemm_type=kind)
        options: dict[str, Any] = {
            "compute_config": json.dumps({"gemm_type": kind}),
            "tuning_config": json.dumps({**tuning, "use_pdl": True} if pdl else tuning),
        }
        if self.offsets is not None:
            options["expert_layout"] = torch.nn.functional.pad(self.offsets, (1, 0)).long()
        return lambda i: layers[i](self.x, outputs=self.out, **options)

    @cached_property
    def _humming_layers(self) -> list[Any]:
        from humming.layer import HummingLayer

        layer = HummingLayer(
            self.n,
            self.k,
            {"dtype": "float4e2m1", **_HUMMING_SCALES[self.format]},
            pad_n_to_multiple=256,
            pad_k_to_multiple=128,
            num_experts=self.experts or None,
            torch_dtype=torch.bfloat16,
        ).cuda()
        scales = {"weight_scale": self.b_scale.view(torch.float8_e8m0fnu)}
        if self.global_scale is not None:
            scales = {"weight_scale": self.b_scale, "weight_scale_2": self.global_scale[None]}
        layer.load_from_tensors({"weight": self.b.view(torch.int32), **scales})
        layer.transform()
        return [copy.deepcopy(layer) for _ in self.ring]


def _trial(m: int, n: int, k: int, experts: int = 0, format: str = "e2m1") -> Trial:
    field = _Contestants(m, n, k, experts, format)
    expected = torch.zeros(m, n, device="cuda")
    return Trial(
        ring=field.ring,
        expected=field.run(wk.reference.mx_gemm, field.b, field.b_scale, expected),
        contestants={
            OURS: field.ours,
            "humming": field.humming,
            "humming with PDL": partial(field.humming, pdl=True),
        },
        bytes=field.weight_bytes + 2 * m * (k + n),
        flops=2 * m * n * k,
    )


def _cases(shapes: Sequence[tuple[int, ...]]) -> list[Case]:
    return _models.few_and_more(shapes, _trial, every=2) + [
        Case("gpt-oss-20b's experts", f"{m}x{n}x{k}", partial(_trial, m, n, k, _EXPERTS))
        for m in ([] if shapes else [_TOP_K * tokens for tokens in (1, 32, 2048)])
        for n, k in _GPT_OSS
    ]


SUITE = Suite(_cases, "M,N,K")
NVFP4_SUITE = Suite(
    partial(_models.few_and_more, trial=partial(_trial, format="nvfp4"), every=4), "M,N,K"
)
