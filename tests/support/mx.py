"""Random Microscaling GEMM problems, and the bounds that results are held to."""

import math
import re
from dataclasses import dataclass, replace

import torch

import warpkiln as wk
from tests.support.tensors import bits, guarded, placed
from warpkiln import _C, reference
from warpkiln._check import bounds
from warpkiln._check.description import by_position

FORMATS = ["e2m1", "e4m3", "e5m2"]
# The Hopper kernels that take only 4-bit weights, and no float16 activations.
NARROW = [name for name in wk.kernels("mx_gemm") if re.fullmatch(r"sm90_\d+x\d\d", name)]
FLOATS = [torch.bfloat16, torch.float16, torch.float32]

RANDOM_DATA, worst_case = bounds.FLOAT32_RANDOM_DATA, bounds.float32_worst_case

_TENSORS = ["a", "b", "a_scale", "b_scale", "bias", "acc", "offsets", "counts", "b_global_scale"]


def pack_nibbles(codes):
    return (codes[..., 0::2] | codes[..., 1::2] << 4).to(torch.uint8)


def every_nvfp4_weight(k, device):
    """A row for each code under each scale, with it at one place among zeros, and its value."""
    row = torch.arange(16 * 256, device=device)
    code, scale, place = row % 16, (row // 16).byte(), row * 37 % k
    codes = code[:, None] * (torch.arange(k, device=device) == place[:, None])
    # The other blocks have other scales, so that a wrong index shows.
    scales = (row[:, None] + torch.arange(k // 16, device=device)).remainder(127).byte()
    scales[row, place // 16] = scale
    magnitudes = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6], device=device)
    values = magnitudes[code % 8] * (1 - code // 8 * 2) * scale.view(torch.float8_e4m3fn).float()
    return pack_nibbles(codes), scales, values


def _magnitudes(data, format):
    if format is None:
        return data.abs()
    return data.view(torch.uint8) & (0x77 if format in ("e2m1", "nvfp4") else 0x7F)


@dataclass(frozen=True)
class MxGemm:
    a: torch.Tensor
    b: torch.Tensor
    a_scale: torch.Tensor | None
    b_scale: torch.Tensor | None
    a_format: str | None = None
    b_format: str | None = "e2m1"
    bias: torch.Tensor | None = None
    acc: torch.Tensor | None = None
    offsets: torch.Tensor | None = None
    counts: torch.Tensor | None = None
    b_global_scale: torch.Tensor | None = None

    @classmethod
    def random(
        cls,
        rows,
        n,
        k,
        device,
        *,
        a=torch.bfloat16,
        b="e2m1",
        bias=False,
        acc=False,
        seed=0,
        **groups,
    ):
        """`a` is a dtype or a format, and `groups` a list for `offsets` or `counts`.

        Scales differ from block to block, since equal ones would hide a wrong index.
        """
        rows = (rows,) if isinstance(rows, int) else tuple(rows)
        experts = tuple(len(sizes) for sizes in groups.values())
        generator = torch.Generator(device).manual_seed(seed)

        def normal(*shape):
            return torch.randn(shape, generator=generator, device=device)

        def values(*shape):
            spread = normal(*shape, k // 32).clamp(-2, 2).exp2().repeat_interleave(32, -1)
            return normal(*shape, k) * spread / 4

        x = values(*rows)
        if a == "nvfp4":
            data, scale, a_factor = reference.quantize_nvfp4(x)
        else:
            data, scale = reference.quantize_mx(x, a) if a in FORMATS else (x.to(a), None)
        if b == "nvfp4":
            weights, weight_scale, factor = reference.quantize_nvfp4(values(*experts, n))
            factor = (
                factor * normal(*experts, n).clamp(-1, 1).exp2() * (a_factor if a == "nvfp4" else 1)
            )
        else:
            weights, weight_scale, factor = *reference.quantize_mx(values(*experts, n), b), None
        return cls(
            *(data, weights, scale, weight_scale, a if isinstance(a, str) else None, b),
            bias=normal(*experts, n).bfloat16() if bias else None,
            acc=normal(*rows, n) if acc else None,
            b_global_scale=factor,
            **{
                name: torch.tensor(sizes, dtype=torch.int32, device=device)
                for name, sizes in groups.items()
            },
        )

    @property
    def out_shape(self):
        return (*self.a.shape[:-1], self.b.shape[-2])

    def placed(self, **layouts):
        moved = {n: placed(getattr(self, n), layouts.get(n, "contiguous")) for n in _TENSORS}
        return replace(self, **moved)

    def run(self, function=wk.mx_gemm, **options):
        return function(**vars(self), **options)

    def plans(self, device=None):
        """The cost of each plan, by its label."""
        out = self.a.new_empty(self.out_shape, dtype=torch.bfloat16)
        arguments = by_position("mx_gemm", vars(self) | {"out": out})
        return dict(_C.mx_gemm_plans(device or _C.device_facts(0), *arguments))

    def truth(self, unused=math.nan):
        """The exact result, and the sum of its terms' magnitudes. Other rows hold `unused`."""
        absolute = replace(
            self,
            a=_magnitudes(self.a, self.a_format),
            b=_magnitudes(self.b, self.b_format),
            bias=None if self.bias is None else self.bias.abs(),
            acc=None if self.acc is None else self.acc.abs(),
        )
        outs = self.a.new_full((2, *self.out_shape), unused, dtype=torch.float64)
        return self.run(reference.mx_gemm, out=outs[0]), absolute.run(
            reference.mx_gemm, out=outs[1]
        )

    def assert_result(self, got, accumulation=RANDOM_DATA, truth=None):
        exact, magnitude = truth or self.truth(unused=0)
        bounds.assert_rounded(got, exact, accumulation * magnitude)

    def check(self, *, out_dtype=torch.float32, out_layout="contiguous", truth=None, **options):
        """Run into a guarded output. Each element is within the bound, or unused and intact."""
        truth = truth or self.truth()
        out = guarded(self.out_shape, out_dtype, self.a.device, out_layout)
        assert self.run(out=out.tensor, **options) is out.tensor
        self.assert_result(out.tensor, truth=truth)
        assert (bits(out.tensor)[truth[0].isnan()] == -1).all(), "a row in no group was written"
        out.assert_bands_intact()
        return out.tensor
