"""Times a product's schedules on seeded random shapes, and says how good the planner's choice is.

`python -m warpkiln.bench._planner OP` prints a line of JSON for each shape, which is what tools/fit
fits the cost models to. The planner's loss and each variant's wins go to stderr.
"""

import argparse
import json
import random
import statistics
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

import warpkiln as wk
from warpkiln import _C
from warpkiln._check.description import Call, by_position
from warpkiln.bench._models import WEIGHTS
from warpkiln.bench._suite import ring_length
from warpkiln.bench._timing import Replay

OPS = ("fp8_gemm", "mx_gemm", "gemm")
_RIVALS = 1.5  # Schedules whose cost is more than this times the cheapest are not timed.
_CHEAPEST, _OTHERS = 14, 12
_FINALISTS = 3


class Shape(NamedTuple):
    m: int
    n: int
    k: int
    experts: int = 0
    from_bf16: bool = False  # Of fp8_gemm.
    b_is_kn: bool = False  # Of gemm.


def shapes(op: str, seed: int) -> Iterator[Shape]:
    """None has the weights of a model that the benchmarks time."""
    rng = random.Random(seed)
    while True:
        m = int(2 ** rng.uniform(*rng.choice([(0, 4.1), (0, 6), (4, 6.1), (6, 9.1), (9, 12.7)])))
        m = -(-m // 64) * 64 if m > 40 and rng.random() < 0.6 else m
        n = int(2 ** rng.triangular(9, 15.8, 12.6)) // 64 * 64
        n = n // 256 * 256 if rng.random() < 0.7 else n
        k = int(2 ** rng.triangular(9, 14.9, 12.2)) // 128 * 128
        if (n, k) in WEIGHTS or n * k > 2**28 or m * n * k > 2**39:
            continue
        if op != "gemm" and n * k < 2**24 and rng.random() < 0.2:
            experts = rng.choice([8, 32, 64])
            yield Shape(int(experts * 2 ** rng.uniform(-2, 9)), n, k, experts)
        else:
            from_bf16 = op == "fp8_gemm" and m <= 64 and rng.random() < 0.5
            yield Shape(m, n, k, 0, from_bf16, op == "gemm" and rng.random() < 0.3)


def _call(op: str, shape: Shape) -> tuple[str, Call]:
    new = partial(torch.randn, device="cuda", dtype=torch.bfloat16)
    x, weight = new(shape.m, shape.k), new(*[shape.experts][: shape.experts], shape.n, shape.k)
    call: Call = {"a": x, "out": x.new_empty(shape.m, shape.n)}
    if shape.experts:
        routed = torch.randint(shape.experts, (shape.m,), device="cuda")
        call["offsets"] = routed.bincount(minlength=shape.experts).cumsum(0).int()
    if op == "gemm":
        b = weight.view(shape.k, shape.n) if shape.b_is_kn else weight
        return op, call | {"b": b, "trans_b": not shape.b_is_kn}
    if op == "mx_gemm":
        b, scale = wk.quantize_mx(weight, "e2m1")
        return op, call | {"b": b, "a_scale": None, "b_scale": scale, "b_format": "e2m1"}
    call["a"], call["a_scale"] = (x, None) if shape.from_bf16 else wk.quantize_fp8(x)
    call["b"], call["b_scale"] = wk.quantize_fp8(weight, (128, 128))
    return "fp8_grouped_gemm" if shape.experts else op, call


def _rivals(costs: dict[str, float]) -> list[str]:
    """The cheapest few, the cheapest of each variant, and some others, for a model can be wrong."""
    limit = _RIVALS * min(costs.values())
    ranked = [label for label in sorted(costs, key=costs.__getitem__) if costs[label] <= limit]
    of_each = {label.partition(":")[0]: label for label in reversed(ranked)}
    others = random.sample(ranked, min(len(ranked), _OTHERS))
    return list(dict.fromkeys([*ranked[:_CHEAPEST], *of_each.values(), *others]))


def _race(replays: dict[str, Replay], labels: Iterable[str], rounds: int) -> dict[str, float]:
    times: dict[str, list[float]] = {label: [] for label in labels}
    for _ in range(rounds):
        for label in random.sample(list(times), len(times)):
            times[label].append(replays[label].microseconds())
    return {label: round(statistics.median_low(values), 3) for label, values in times.items()}


def sweep(op: str, shape: Shape) -> dict[str, Any]:
    """The time of each schedule that is worth timing, and the planner's loss."""
    name, call = _call(op, shape)
    arguments = by_position(name, call, batch_invariant=False)
    labels = _rivals(dict(getattr(_C, f"{name}_plans")(_C.device_facts(0), *arguments)))
    weights = {key: call[key] for key in (("b", "b_scale") if op == "mx_gemm" else ("b",))}
    ring = [
        call | {key: tensor.clone() for key, tensor in weights.items()}
        for _ in range(ring_length(call["b"].nbytes))
    ]

    def run(label: str, item: Call) -> Tensor:
        result: Tensor = getattr(wk, name)(**item, kernel=label)
        return result

    replays = {label: Replay(partial(run, label), ring, min_calls=4) for label in labels}
    us = _race(replays, labels, 2)
    # The least of many noisy times is too low, so the first few meet the choice again.
    final = _race(replays, [labels[0], *sorted(us, key=us.__getitem__)[:_FINALISTS]], 3)
    best = min(final, key=final.__getitem__)
    loss = round(final[labels[0]] / final[best] - 1, 4)
    return {"op": op, **shape._asdict(), "us": us | final, "best": best, "loss": loss}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("op", choices=OPS)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--shapes", type=int, default=200)
    arguments = parser.parse_args()
    results = []
    for _, shape in zip(
        range(arguments.shapes), shapes(arguments.op, arguments.seed), strict=False
    ):
        results.append(sweep(arguments.op, shape))
        print(json.dumps(results[-1]), flush=True)
    losses = [result["loss"] for result in results]
    print(f"mean loss {statistics.mean(losses):.1%}, worst {max(losses):.1%}", file=sys.stderr)
    wins = Counter(result["best"].partition(":")[0] for result in results)
    print("wins:", dict(wins), file=sys.stderr)


if __name__ == "__main__":
    main()
