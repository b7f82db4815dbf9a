"""Seeded expert layers with the shapes of published models, and routings for them."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

import warpkiln as wk
from warpkiln.reference._product import GATED


class Layer(NamedTuple):
    experts: int
    topk: int
    hidden: int
    inner: int
    format: str = "fp8"
    activation: str = "silu"

    @property
    def expert_values(self) -> int:
        return (3 if self.activation in GATED else 2) * self.hidden * self.inner

    def arguments(self) -> dict[str, Any]:
        """Those of `moe` that belong to the layer."""
        call: dict[str, Any] = {"format": self.format, "activation": self.activation}
        up_rows = self.inner * (2 if self.activation in GATED else 1)
        for name, n, k in (("up", up_rows, self.hidden), ("down", self.hidden, self.inner)):
            w = torch.randn(self.experts, n, k, device="cuda", dtype=torch.bfloat16).div_(k**0.5)
            names = (f"w_{name}", f"w_{name}_scale", f"w_{name}_global_scale")
            call |= dict(zip(names, self._quantized(w), strict=False))
            if self.activation == "gpt_oss":
                call[f"{name}_bias"] = w[:, :, 0].clone()
        return call

    def _quantized(self, w: Tensor) -> tuple[Tensor, ...]:
        if self.format == "fp8":
            return wk.quantize_fp8(w, (128, 128))
        return wk.quantize_nvfp4(w) if self.format == "nvfp4" else wk.quantize_mx(w, self.format)

    def routing(self, tokens: int, is_skewed: bool) -> tuple[Tensor, Tensor]:
        """With a skew, the expert of rank r is 1 / r as popular as the first, as by Zipf's law."""
        ranks = torch.randperm(self.experts, device="cuda") + 1.0
        popularity = 1 / ranks if is_skewed else torch.ones_like(ranks)
        ids = popularity.expand(tokens, -1).multinomial(self.topk).int()
        return ids, torch.rand(ids.shape, device="cuda").softmax(-1)


MODELS = {
    "Qwen3-30B-A3B": Layer(128, 8, 2048, 768),
    "DeepSeek-V3, 1 of 8 ranks": Layer(257, 9, 7168, 256),
    "Nemotron-3 Nano": Layer(128, 6, 2688, 1856, activation="relu2"),
    "Qwen3-Next-80B": Layer(512, 10, 2048, 512),
    "GLM-4.5-Air": Layer(128, 8, 4096, 1408),
    "gpt-oss-20b": Layer(32, 4, 2880, 2880, "e2m1", "gpt_oss"),
    "gpt-oss-120b": Layer(128, 4, 2880, 2880, "e2m1", "gpt_oss"),
}
