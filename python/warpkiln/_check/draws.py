"""Seeded choices of sizes, options, indices and values, from which a call of an op is made."""

import math
import random
from collections.abc import Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor

T = TypeVar("T")
Shape = tuple[int, ...]

HALVES = [torch.bfloat16, torch.float16]
FLOATS = [*HALVES, torch.float32]
MX_FORMATS = ["e2m1", "e4m3", "e5m2"]
UNWRITTEN = 776  # What an output holds beforehand. A NaN would pass for an expected one.


class Draw:
    """The choices of one call. Another `version` has the same form, and other contents.

    Sizes, options and flags have names, by which `pins` fixes them. In a `usual` call, the options
    that are not pinned take their first choice, and such flags are off.
    """

    def __init__(
        self, seed: int, device: str, version: int = 0, usual: bool = False, **pins: Any
    ) -> None:
        self.device, self.usual, self.pins = device, usual, pins
        self.sizes_drawn: list[str] = []
        self.options_drawn: set[str] = set()
        self.form, self.contents = random.Random(seed), random.Random(f"{seed} {version}")
        torch.manual_seed(self.contents.getrandbits(32))

    def chance(self, probability: float) -> bool:
        return self.form.random() < probability

    def choice(self, choices: Sequence[T]) -> T:
        return self.form.choice(choices)

    def option(self, name: str, choices: Sequence[T]) -> T:
        """One of `choices`, of which the first is the usual one. Repeats make one likelier."""
        self.options_drawn.add(name)
        drawn = self.choice(choices)
        chosen: T = self.pins.get(name, choices[0] if self.usual else drawn)
        return chosen

    def flag(self, name: str, probability: float) -> bool:
        self.options_drawn.add(name)
        return bool(self.pins.get(name, self.chance(probability) and not self.usual))

    def size(self, name: str, limit: int, multiple: int = 1, least: int = 0) -> int:
        """Evenly spread in its logarithm, and often at or next to the edge of a tile."""
        self.sizes_drawn.append(name)
        if name in self.pins:
            return int(self.pins[name])
        if self.device == "cpu":
            limit = min(limit, 300)
        if self.chance(0.015):
            return least
        size = round(math.exp(self.form.uniform(0, math.log(limit))))
        size = max(size, self.form.randint(1, limit)) if self.chance(0.3) else size
        tile = self.choice([8, 16, 64, 128, 256])
        if tile <= limit and self.chance(0.5):
            size = -(-size // tile) * tile + self.choice([-1, 0, 0, 1])
        return max(-(-size // multiple) * multiple, least)

    def leading(self, rows: int) -> Shape:
        """Dimensions that hold this many rows: only one, if their number `m` is pinned."""
        if "m" in self.pins or self.chance(0.75):
            return (rows,)
        factor = self.choice([f for f in range(1, 8) if rows % f == 0])
        splits: list[Shape] = [(factor, rows // factor), (rows // factor, 1, factor)]
        return () if rows == 1 else self.choice(splits)

    def normal(self, *shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
        return torch.randn(shape, device=self.device).to(dtype)

    def uniform(self, *shape: int) -> Tensor:
        return torch.rand(shape, device=self.device)

    def uneven(self, *shape: int) -> Tensor:
        """Magnitudes vary from block to block, since equal scales would hide a wrong index."""
        spread = self.normal(*shape[:-1], -(-shape[-1] // 32)).clamp(-2, 2).exp2()
        return self.normal(*shape) * spread.repeat_interleave(32, -1)[..., : shape[-1]] / 4

    def powers_of_two(self, shape: Shape, lowest: int, highest: int) -> Tensor:
        return torch.randint(lowest, highest + 1, shape, device=self.device).float().exp2()

    def noise(self, shape: Shape, dtype: torch.dtype) -> Tensor:
        """Any bits at all."""
        size = (math.prod(shape) * dtype.itemsize,)
        codes = torch.randint(256, size, dtype=torch.uint8, device=self.device)
        return codes.view(dtype).view(shape)

    def output(self, shape: Shape, dtype: torch.dtype) -> Tensor:
        return torch.full(shape, UNWRITTEN, dtype=dtype, device=self.device)

    def indices(
        self,
        values: Sequence[int],
        limit: int,
        shape: Shape | None = None,
        dtype: torch.dtype | None = None,
    ) -> Tensor:
        """The values, but for a share of them, `strays`, that lie outside `0..limit-1`."""
        dtype = dtype or self.option("index_dtype", [torch.int32, torch.int64])
        info, share = torch.iinfo(dtype), self.option("strays", [0, 0, 0.1, 0.4])
        outside = [-1, -1, -2, limit, limit + 1, info.min, info.max]
        outside += [2**31, 2**32, 2**32 + 1] if dtype == torch.int64 else []
        pick = self.contents
        values = [pick.choice(outside) if pick.random() < share else value for value in values]
        return torch.tensor(values, dtype=dtype, device=self.device).view(shape or len(values))

    def rising(self, count: int, limit: int) -> list[int]:
        return sorted(int(self.contents.random() * (limit + 1)) for _ in range(count))


def unexpanded(tensor: Tensor) -> Tensor:
    """The elements that an expanded tensor stores."""
    if not tensor.numel():
        return tensor
    return tensor[tuple(slice(None if stride else 1) for stride in tensor.stride())]
