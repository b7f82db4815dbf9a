"""The weight shapes of published models. The planners are fitted to random shapes, not to these."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from warpkiln.bench._suite import Case, Trial

Weights = tuple[int, int]  # N and K.


class Model(NamedTuple):
    hidden: int
    inner: int
    heads: int
    kv_heads: int
    head_dim: int
    ranks: int = 1  # Of tensor parallelism.

    @property
    def gate_up(self) -> Weights:
        return 2 * self.inner // self.ranks, self.hidden

    @property
    def projections(self) -> list[Weights]:
        """One rank's fused q, k and v, its o, its fused gate and up, and its down."""
        q, kv = (heads * self.head_dim // self.ranks for heads in (self.heads, self.kv_heads))
        down = (self.hidden, self.inner // self.ranks)
        return [(q + 2 * kv, self.hidden), (self.hidden, q), self.gate_up, down]


MODELS = {
    "Llama-3.2-1B": Model(2048, 8192, 32, 8, 64),
    "Llama-3.2-3B": Model(3072, 8192, 24, 8, 128),
    "Llama-3.1-8B": Model(4096, 14336, 32, 8, 128, ranks=2),
    "Llama-3.3-70B": Model(8192, 28672, 64, 8, 128, ranks=4),
    "Llama-3.1-405B": Model(16384, 53248, 128, 8, 128, ranks=8),
    "Qwen2.5-7B": Model(3584, 18944, 28, 4, 128),
    "Qwen3-4B": Model(2560, 9728, 32, 8, 128),
    "Qwen3-14B": Model(5120, 17408, 40, 8, 128, ranks=2),
    "Qwen3-32B": Model(5120, 25600, 64, 8, 128),
    "Mistral-Small-24B": Model(5120, 32768, 32, 8, 128, ranks=4),
    "Gemma-2-9B": Model(3584, 14336, 16, 8, 256),
    "Gemma-3-27B": Model(5376, 21504, 32, 16, 128, ranks=4),
}
WEIGHTS = [weights for model in MODELS.values() for weights in model.projections]

# Each has an odd length, so that every kind of projection meets every M.
FEW_ROWS = (1, 2, 4, 12, 16)
MORE_ROWS = (32, 64, 128, 256, 512, 2048, 4096)
DECODE_ROWS = (1, 4, 12, 16, 24, 48, 64)
MIDDLE_ROWS = (128, 192, 256, 384, 512)
PREFILL_ROWS = (1024, 2048, 3000, 4096, 6000)


def sizes(rows: Sequence[int], every: int = 1) -> list[tuple[int, ...]]:
    """M, N and K. The weights, or one in `every` of them, take the values of M in turn."""
    chosen = [weights for i, weights in enumerate(WEIGHTS) if (i + i // 4) % every == 0]
    return sorted((rows[i % len(rows)], n, k) for i, (n, k) in enumerate(chosen))


def few_and_more(
    shapes: Sequence[tuple[int, ...]], trial: Callable[[int, int, int], Trial], every: int
) -> list[Case]:
    """A group of cases for M up to 16 and one for more, from `shapes` or else from the models."""
    return [
        Case("M <= 16" if m <= 16 else "M > 16", f"{m}x{n}x{k}", partial(trial, m, n, k))
        for m, n, k in sorted(shapes) or [*sizes(FEW_ROWS, every), *sizes(MORE_ROWS, every)]
    ]
