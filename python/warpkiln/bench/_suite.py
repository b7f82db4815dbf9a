"""What a benchmark suite consists of."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

OURS = "warpkiln"

# Runs once on one item of the ring, and returns the result.
Call = Callable[[Any], Tensor]


@dataclass(frozen=True)
class Trial:
    """A case's data on the GPU, and those who compete on it."""

    # Copies of the weights or state, which the calls take in turn as a model's layers would.
    ring: Sequence[Any]
    # The result for ring[0]. A contestant that is far from it is not timed.
    expected: Tensor
    # Each prepares a contestant's call, or raises if it is not installed or refuses the case.
    # The first word of a name is the library's.
    contestants: dict[str, Callable[[], Call]]
    bytes: int
    flops: int = 0
    # Undoes a call's effect on ring[0], for ops that have state.
    reset: Callable[[], object] = lambda: None
    # Prepares our call with the planner's choice among the kernels whose names start so.
    restricted: Callable[[str], Call] | None = None
    # The calls cannot be captured. Each has a method `microseconds`, which counts the host's time.
    times_itself: bool = False


@dataclass(frozen=True)
class Case:
    group: str  # The cases of a group share a geometric mean.
    label: str
    trial: Callable[[], Trial]


@dataclass(frozen=True)
class Suite:
    # From the `--shape` values given, or from real models' shapes if there are none.
    cases: Callable[[Sequence[tuple[int, ...]]], list[Case]]
    shape: str  # What the numbers of a `--shape` mean, such as "M,N,K".


@dataclass
class Result:
    suite: str
    group: str
    label: str
    bytes: int
    flops: int
    kernels: list[str] = field(default_factory=list)  # Ours.
    us: dict[str, float] = field(default_factory=dict)
    host_us: dict[str, float] = field(default_factory=dict)
    first_call_s: dict[str, float] = field(default_factory=dict)
    absent: dict[str, str] = field(default_factory=dict)  # Why a contestant has no time.

    @property
    def best_peer(self) -> str | None:
        peers = [name for name in self.us if name.split()[0] != OURS]
        return min(peers, key=self.us.__getitem__, default=None)

    @property
    def ratio(self) -> float | None:
        """Above 1, we are faster than the best peer."""
        return self.us[self.best_peer] / self.us[OURS] if self.best_peer else None


def ring_length(item_bytes: int) -> int:
    """Enough items to overflow an H100's L2 three times, within reason for small ones."""
    return max(2, min(96, -(-(160 << 20) // max(item_bytes, 1))))
