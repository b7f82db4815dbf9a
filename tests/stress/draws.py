"""Seeded choices of sizes, indices, values and layouts."""

import math
import random

import torch

from tests.support.tensors import LAYOUTS, Guarded, bits, layout_of

HALVES = [torch.bfloat16, torch.float16]
FLOATS = [*HALVES, torch.float32]
UNWRITTEN = 776  # What an output holds beforehand. A NaN would pass for an expected one.


class Draw(random.Random):
    """The choices of one case. Another `version` has the same shapes, and other contents.

    `sizes` fixes sizes by their names. Without `strays`, every index is in range.
    """

    def __init__(self, seed, device, version=0, strays=True, **sizes):
        super().__init__(seed)
        self.device, self.strays, self.sizes = device, strays, sizes
        self.sizes_drawn = []
        self.contents = random.Random(f"{seed} {version}")
        self.torch_seed = self.contents.getrandbits(32)
        torch.manual_seed(self.torch_seed)

    def chance(self, probability):
        return self.random() < probability

    def size(self, name, limit, multiple=1, least=0):
        """Evenly spread in its logarithm, and often at or next to the edge of a tile."""
        self.sizes_drawn.append(name)
        if name in self.sizes:
            return self.sizes[name]
        if self.device == "cpu":
            limit = min(limit, 300)
        if self.chance(0.015):
            return least
        size = round(math.exp(self.uniform(0, math.log(limit))))
        size = max(size, self.randint(1, limit)) if self.chance(0.3) else size
        tile = self.choice([8, 16, 64, 128, 256])
        if tile <= limit and self.chance(0.5):
            size = -(-size // tile) * tile + self.choice([-1, 0, 0, 1])
        return max(-(-size // multiple) * multiple, least)

    def leading(self, rows):
        """Dimensions that hold this many rows."""
        if self.sizes or self.chance(0.75):
            return (rows,)
        factor = self.choice([f for f in range(1, 8) if rows % f == 0])
        return (
            ()
            if rows == 1
            else self.choice([(factor, rows // factor), (rows // factor, 1, factor)])
        )

    def normal(self, *shape, dtype=torch.float32):
        return torch.randn(shape, device=self.device).to(dtype)

    def powers_of_two(self, shape, lowest, highest):
        return torch.randint(lowest, highest + 1, shape, device=self.device).float().exp2()

    def output(self, shape, dtype):
        return torch.full(shape, UNWRITTEN, dtype=dtype, device=self.device)

    def stray(self, values, limit, dtype=torch.int32):
        """The values, but for some that lie outside `0..limit-1`."""
        info, share = torch.iinfo(dtype), self.choice([0, 0, 0.1, 0.4]) * self.strays
        outside = [-1, -1, -2, limit, limit + 1, info.min, info.max]
        outside += [2**31, 2**32, 2**32 + 1] if dtype == torch.int64 else []
        pick = self.contents
        return [pick.choice(outside) if pick.random() < share else value for value in values]

    def indices(self, values, limit, shape=None, dtype=None):
        dtype = dtype or self.choice([torch.int32, torch.int64])
        tensor = torch.tensor(self.stray(values, limit, dtype), dtype=dtype, device=self.device)
        return tensor if shape is None else tensor.view(shape)

    def rising(self, count, limit):
        return sorted(int(self.contents.random() * (limit + 1)) for _ in range(count))

    def poison(self, tensor):
        """Put NaN or an infinity in a few places."""
        tensor = unexpanded(tensor)
        for _ in range(self.randint(1, 3) if tensor.numel() else 0):
            at = tuple(self.choice([0, size - 1, self.randrange(size)]) for size in tensor.shape)
            if tensor.dtype in (*FLOATS, torch.float8_e5m2) and self.chance(0.5):
                tensor[at] = self.choice([math.inf, -math.inf])
            else:
                bits(tensor)[at] = 255 if tensor.itemsize == 1 else -1

    def place(self, tensor, awkward):
        """A copy between guard bands, and the guard. Expanded dimensions stay expanded."""
        stored = unexpanded(tensor)
        order, layout = list(range(stored.dim())), self.choice(["contiguous", "padded"])
        offset = self.choice([0, 0, 16]) // stored.itemsize
        if awkward:
            layout, offset = self.choice(LAYOUTS), self.choice([0, 0, 0, 1, 2, 4, 8])
            if self.chance(0.3):
                self.shuffle(order)
        sizes = [stored.shape[dim] for dim in order]
        strides, start = layout_of(layout, sizes)
        if layout != "transposed" and strides[0] * sizes[0] > max(4 * stored.numel(), 1 << 24):
            strides, start = layout_of("contiguous", sizes)  # Gaps in short dimensions multiply.
        strides = [strides[order.index(dim)] for dim in range(stored.dim())]
        guard = Guarded(stored.shape, stored.dtype, stored.device, strides, start + offset)
        bits(guard.tensor).copy_(bits(stored))
        return guard.tensor.expand(tensor.shape), guard


def unexpanded(tensor):
    """The elements that an expanded tensor stores."""
    if not tensor.numel():
        return tensor
    return tensor[tuple(slice(None if stride else 1) for stride in tensor.stride())]
