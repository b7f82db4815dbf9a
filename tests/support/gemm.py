"""Random 16-bit GEMM problems."""

from dataclasses import dataclass, replace

import torch

import warpkiln as wk
from tests.support.tensors import guarded, placed
from warpkiln import _C, reference
from warpkiln._check.bounds import FLOAT32_RANDOM_DATA, assert_rounded

HALVES = [torch.bfloat16, torch.float16]


@dataclass(frozen=True)
class Product:
    a: torch.Tensor
    b: torch.Tensor
    trans_b: bool = False
    acc: torch.Tensor | None = None

    @classmethod
    def random(
        cls, rows, n, k, device, *, batch=None, dtype=torch.bfloat16, trans_b=True, acc=None, seed=0
    ):
        """`rows` is a number or several leading dimensions, and `acc` a dtype."""
        layers = () if batch is None else (batch,)
        rows = (*layers, rows) if isinstance(rows, int) else tuple(rows)
        generator = torch.Generator(device).manual_seed(seed)

        def normal(dtype, *shape):
            return torch.randn(shape, generator=generator, device=device).to(dtype)

        b = normal(dtype, *layers, *((n, k) if trans_b else (k, n)))
        return cls(normal(dtype, *rows, k), b, trans_b, acc and normal(acc, *rows, n) * 8)

    @property
    def out_shape(self):
        return (*self.a.shape[:-1], self.b.shape[-2 if self.trans_b else -1])

    def placed(self, a="contiguous", b="contiguous", acc="contiguous"):
        return replace(self, a=placed(self.a, a), b=placed(self.b, b), acc=placed(self.acc, acc))

    def run(self, function=wk.gemm, **options):
        return function(**vars(self), **options)

    def plans(self, device=None):
        """The cost of each plan, by its label."""
        out = self.a.new_empty(self.out_shape)
        return dict(_C.gemm_plans(device or _C.device_facts(0), *vars(self).values(), out))

    def truth(self):
        """The exact result, and the sum of its terms' magnitudes."""
        acc = None if self.acc is None else self.acc.abs()
        absolute = replace(self, a=self.a.abs(), b=self.b.abs(), acc=acc)
        return tuple(p.run(reference.gemm, out_dtype=torch.float64) for p in (self, absolute))

    def assert_result(self, got, accumulation=FLOAT32_RANDOM_DATA, truth=None):
        exact, magnitude = truth or self.truth()
        assert_rounded(got, exact, accumulation * magnitude)

    def check(self, *, out_dtype=None, out_layout="contiguous", truth=None, **options):
        """Run into a guarded output, and hold each element to the bound."""
        out = guarded(self.out_shape, out_dtype or self.a.dtype, self.a.device, out_layout)
        assert self.run(out=out.tensor, **options) is out.tensor
        self.assert_result(out.tensor, truth=truth)
        out.assert_bands_intact()
        return out.tensor
