"""For each variant of each op, some calls that it serves."""

import functools
import random
from itertools import islice
from typing import NamedTuple

import pytest

import warpkiln as wk
from warpkiln import _C
from warpkiln._check.description import Description
from warpkiln._check.descriptions import OPS
from warpkiln._check.draws import Draw

# M, N and K. All have partial tiles. The first two have enough of K to split it and to wrap a ring
# of stages, and the last has more tiles than a GPU has SMs.
DECODE, PREFILL, WAVES = (5, 544, 2432), (140, 288, 1184), (1100, 4000, 288)
_OTHERS = {"experts": 4, "topk": 2, "heads": 2, "dim": 128, "dstate": 64, "batch": 4, "tokens": 3}


class Sample(NamedTuple):
    op: Description
    seed: int
    shape: tuple
    kernel: str | None = None

    def call(self, version=0):
        sizes = _OTHERS | dict(zip("mnk", self.shape, strict=True))
        return self.op.make(Draw(self.seed, "cuda", version, **sizes))

    def __str__(self):
        return f"{self.op.name}, seed {self.seed}, {self.shape}, kernel {self.kernel}"


@functools.cache
def _schedules(name, seed, shape):
    return OPS[name].schedules(Sample(OPS[name], seed, shape).call(), _C.device_facts(0))


def _served(op, variant, shape):
    for seed in range(shape[0], shape[0] + 32):
        sample = Sample(op, seed, shape)
        if variant is None:
            yield sample
        elif labels := _schedules(op.name, seed, shape).get(variant):
            yield sample._replace(kernel=labels[0])
            if len(labels) > 1:
                yield sample._replace(kernel=random.Random(seed).choice(labels[1:]))


def samples(name, variant, shapes, each=2):
    """Calls of the variant, under their cheapest schedules and under others in turn."""
    if name == "moe":  # With so few tokens, the down product does the weighted sum.
        shapes = [(3, *DECODE[1:]), *shapes]
    if variant == "sm90_tile_128x256_gated" and name != "gemm":  # It needs whole blocks of scales.
        shapes = [(m, n + -n % 256, k) for m, n, k in shapes]
    found = [s for shape in shapes for s in islice(_served(OPS[name], variant, shape), each)]
    assert found or not (variant.startswith("sm90") and _C.device_facts(0).arch == 90)
    return found or pytest.skip(f"{variant} serves no generated call on this GPU")


for_each_variant = pytest.mark.parametrize(
    ("name", "variant"),
    [
        (name, variant)
        for name, op in OPS.items()
        for variant in (wk.kernels(name) if op.plans else [None])
    ],
)
