"""How far a planner's choice is from our best schedule, on seeded random shapes.

`python -m warpkiln.bench._planner OP` prints a line of JSON for each shape, with each schedule's
cost and time, from which the cost models can be fitted; then the mean loss, and the variants'
wins.
"""

import argparse
import json
import random
import statistics
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

import warpkiln as wk
from warpkiln import _C
from warpkiln.bench._suite import ring_length
from warpkiln.bench._timing import Replay

_AWKWARD_M = (3, 33, 100, 257, 1000)
_RIVALS = 1.6  # Schedules whose cost is more than this times the cheapest are not timed.
_FINALISTS = 3


@dataclass(frozen=True)
class Product:
    costs: dict[str, float]  # By each schedule's label.
    ring: Sequence[Any]
    call: Callable[..., Tensor]  # Takes an item of the ring, and `kernel`.


def _fp8_gemm(x: Tensor, weight: Tensor, out: Tensor, from_bf16: bool) -> Product:
    a, a_scale = (x, None) if from_bf16 else wk.quantize_fp8(x)
    b, b_scale = wk.quantize_fp8(weight, (128, 128))
    facts = _C.device_facts(x.device.index)
    return Product(
        dict(_C.fp8_gemm_plans(facts, a, b, a_scale, b_scale, None, out, False, None, None)),
        [b.clone() for _ in range(ring_length(b.nbytes))],
        lambda b, kernel: wk.fp8_gemm(a, b, a_scale, b_scale, out=out, kernel=kernel),
    )


def _mx_gemm(x: Tensor, weight: Tensor, out: Tensor, _: bool) -> Product:
    b, scale = wk.quantize_mx(weight, "e2m1")
    facts, absent = _C.device_facts(x.device.index), [None] * 4
    return Product(
        dict(_C.mx_gemm_plans(facts, x, b, None, scale, None, "e2m1", *absent, out, None)),
        [wk.pack_mx(b.clone(), scale.clone(), "e2m1") for _ in range(ring_length(b.nbytes))],
        lambda b, kernel: wk.mx_gemm(x, b, None, None, out=out, kernel=kernel),
    )


def _gemm(x: Tensor, weight: Tensor, out: Tensor, _: bool) -> Product:
    return Product(
        dict(_C.gemm_plans(_C.device_facts(x.device.index), x, weight, True, None, out)),
        [weight.clone() for _ in range(ring_length(weight.nbytes))],
        lambda b, kernel: wk.gemm(x, b, trans_b=True, out=out, kernel=kernel),
    )


OPS = {"fp8_gemm": _fp8_gemm, "mx_gemm": _mx_gemm, "gemm": _gemm}


def shapes(seed: int, count: int) -> Iterator[tuple[int, int, int, bool]]:
    """M, N, K, and whether `fp8_gemm` starts from bfloat16 activations."""
    rng = random.Random(seed)
    for _ in range(count):
        m = rng.choice([*_AWKWARD_M, int(2 ** rng.uniform(0, 12)), int(2 ** rng.uniform(4, 11))])
        n, k = int(2 ** rng.uniform(9, 14.6)), int(2 ** rng.uniform(9, 13.8))
        yield m, n // 64 * 64, k // 128 * 128, m <= 64 and rng.random() < 0.4


def _race(replays: dict[str, Replay], labels: Iterable[str], rounds: int) -> dict[str, float]:
    times: dict[str, list[float]] = {label: [] for label in labels}
    for _ in range(rounds):
        for label in random.sample(list(times), len(times)):
            times[label].append(replays[label].microseconds())
    return {label: round(statistics.median(values), 3) for label, values in times.items()}


def sweep(product: Product) -> dict[str, Any]:
    """The cost and the time of each schedule that is worth timing, and the planner's loss."""
    choice = min(product.costs, key=product.costs.__getitem__)
    costs = {k: us for k, us in product.costs.items() if us <= _RIVALS * product.costs[choice]}
    replays = {k: Replay(partial(product.call, kernel=k), product.ring, min_calls=2) for k in costs}
    us = _race(replays, costs, 2)
    # The least of many noisy times is too low, so the first few meet the choice again.
    final = _race(replays, [choice, *sorted(us, key=us.__getitem__)[:_FINALISTS]], 5)
    best = min(final, key=final.__getitem__)
    return {"cost": costs, "us": us | final, "best": best, "loss": final[choice] / final[best] - 1}


def sweep_shape(op: str, m: int, n: int, k: int, from_bf16: bool) -> dict[str, Any]:
    x, weight = (torch.randn(rows, k, device="cuda", dtype=torch.bfloat16) for rows in (m, n))
    found = sweep(OPS[op](x, weight, x.new_empty(m, n), from_bf16))
    return {"m": m, "n": n, "k": k, "from_bf16": from_bf16, **found}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("op", choices=OPS)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--shapes", type=int, default=200)
    arguments = parser.parse_args()
    results = []
    for shape in shapes(arguments.seed, arguments.shapes):
        results.append(sweep_shape(arguments.op, *shape))
        print(json.dumps(results[-1]))
    losses = [result["loss"] for result in results]
    print(f"mean loss {statistics.mean(losses):.1%}, worst {max(losses):.1%}")
    print("wins:", dict(Counter(result["best"].partition(":")[0] for result in results)))


if __name__ == "__main__":
    main()
