"""How far the FP8 planner's choice is from our best schedule, on seeded random shapes.

`python -m warpkiln.bench._fp8_planner` prints a line of JSON for each shape, with each schedule's
cost and time, from which the cost models can be fitted; then the mean loss.
"""

import argparse
import json
import random
import statistics
from collections.abc import Iterator

import torch
from torch import Tensor

import warpkiln as wk
from warpkiln import _C
from warpkiln.bench._suite import ring_length
from warpkiln.bench._timing import Replay

_AWKWARD_M = (3, 33, 100, 257, 1000)
_RIVALS = 1.7  # Schedules whose cost is more than this times the cheapest are not timed.
_ROUNDS = 3


def _shapes(seed: int, count: int) -> Iterator[tuple[int, int, int, bool]]:
    """M, N, K, and whether the activations are bfloat16."""
    rng = random.Random(seed)
    for _ in range(count):
        m = rng.choice([*_AWKWARD_M, int(2 ** rng.uniform(0, 12)), int(2 ** rng.uniform(4, 11))])
        n, k = int(2 ** rng.uniform(9, 14.6)), int(2 ** rng.uniform(9, 13.8))
        yield m, n // 64 * 64, k // 128 * 128, m <= 64 and rng.random() < 0.4


def _sweep(m: int, n: int, k: int, bf16: bool) -> tuple[dict[str, float], dict[str, float]]:
    """The cost and the time of each schedule that is worth timing, in microseconds."""
    x, weight = (torch.randn(rows, k, device="cuda", dtype=torch.bfloat16) for rows in (m, n))
    a, a_scale = (x, None) if bf16 else wk.quantize_fp8(x)
    b, b_scale = wk.quantize_fp8(weight, (128, 128))
    ring, out = [b.clone() for _ in range(ring_length(n * k))], x.new_empty(m, n)
    facts = _C.device_facts(x.device.index)
    plans = dict(_C.fp8_gemm_plans(facts, a, b, a_scale, b_scale, None, out, False, None, None))
    costs = {label: us for label, us in plans.items() if us <= _RIVALS * min(plans.values())}

    def replay(label: str) -> Replay:
        def call(b: Tensor) -> Tensor:
            return wk.fp8_gemm(a, b, a_scale, b_scale, out=out, kernel=label)

        return Replay(call, ring)

    replays = list(map(replay, costs))
    rounds = [[replay.microseconds() for replay in replays] for _ in range(_ROUNDS)]
    return costs, dict(zip(costs, map(statistics.median, zip(*rounds, strict=True)), strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--shapes", type=int, default=200)
    arguments = parser.parse_args()
    losses = []
    for m, n, k, bf16 in _shapes(arguments.seed, arguments.shapes):
        cost, us = _sweep(m, n, k, bf16)
        losses.append(us[min(cost, key=cost.__getitem__)] / min(us.values()) - 1)
        print(json.dumps({"m": m, "n": n, "k": k, "bf16": bf16, "cost": cost, "us": us}))
    print(f"mean loss {statistics.mean(losses):.1%}, worst {max(losses):.1%}")


if __name__ == "__main__":
    main()
