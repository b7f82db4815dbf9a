"""Random FP8 GEMM problems, and the bounds that results are held to."""

from dataclasses import dataclass, replace

import torch

import warpkiln as wk
from tests.support.tensors import guarded, placed
from warpkiln import _C, reference
from warpkiln._check import bounds
from warpkiln.reference._fp8 import fp8_values

E4M3 = torch.float8_e4m3fn

WORST_CASE, RANDOM_DATA = bounds.FP8_WORST_CASE, bounds.FP8_RANDOM_DATA


def blocks(size):
    return -(-size // 128)


@dataclass(frozen=True)
class Gemm:
    a: torch.Tensor
    b: torch.Tensor
    a_scale: torch.Tensor | None
    b_scale: torch.Tensor | None
    bias: torch.Tensor | None = None

    @classmethod
    def random(
        cls, rows, n, k, device, *, a_dtype=E4M3, row_scales=False, whole=False, bias=False, seed=0
    ):
        """Scales differ widely from block to block, since equal ones would hide a wrong index.

        With `whole`, each row of `a` and of `b` has just one.
        """
        rows = (rows,) if isinstance(rows, int) else tuple(rows)
        generator = torch.Generator(device).manual_seed(seed)

        def normal(*shape):
            return torch.randn(shape, generator=generator, device=device)

        def scales(*shape):
            return normal(*shape).clamp(-2, 2).exp2() / 64

        columns = 1 if whole else blocks(k)
        a, a_scale = (normal(*rows, k) * 64).clamp(-448, 448).to(E4M3), scales(*rows, columns)
        if a_dtype != E4M3:
            a, a_scale = fp8_values(a, a_scale).float().to(a_dtype), None
        b = (normal(n, k) * 64).clamp(-448, 448).to(E4M3)
        b_scale = scales(n if row_scales or whole else blocks(n), columns)
        return cls(a, b, a_scale, b_scale, normal(n).bfloat16() * 8 if bias else None)

    def placed(self, **layouts):
        return Gemm(
            **{
                name: placed(tensor, layouts.get(name, "contiguous"))
                for name, tensor in vars(self).items()
            }
        )

    def rows(self, index):
        a_scale = None if self.a_scale is None else self.a_scale[index]
        return replace(self, a=self.a[index], a_scale=a_scale)

    def run(self, function=wk.fp8_gemm, **options):
        return function(self.a, self.b, self.a_scale, self.b_scale, bias=self.bias, **options)

    def plans(self, device=None, batch_invariant=False):
        """The cost of each plan, by its label."""
        out = self.a.new_empty((*self.a.shape[:-1], len(self.b)), dtype=torch.bfloat16)
        tensors = (self.a, self.b, self.a_scale, self.b_scale, self.bias, out)
        return dict(_C.fp8_gemm_plans(device or _C.device_facts(0), *tensors, batch_invariant))

    def exact_and_magnitude(self):
        a, b = (t.float().abs().to(t.dtype) for t in (self.a, self.b))
        absolute = replace(self, a=a, b=b, bias=None if self.bias is None else self.bias.abs())
        return (
            self.run(reference.fp8_gemm, out_dtype=torch.float64),
            absolute.run(reference.fp8_gemm, out_dtype=torch.float64).abs(),
        )

    def assert_result(self, got, accumulation=RANDOM_DATA, truth=None):
        exact, magnitude = truth or self.exact_and_magnitude()
        bounds.assert_rounded(got, exact, accumulation * magnitude)

    def check(self, *, out_dtype=torch.bfloat16, out_layout="contiguous", truth=None, **options):
        """Run into a guarded output, and hold each element to the bound."""
        out = guarded((*self.a.shape[:-1], len(self.b)), out_dtype, self.a.device, out_layout)
        assert self.run(out=out.tensor, **options) is out.tensor
        self.assert_result(out.tensor, truth=truth)
        out.assert_bands_intact()
        return out.tensor
