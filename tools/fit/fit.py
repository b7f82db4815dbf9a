"""Fits the constants of the Hopper cost models to the timings in this folder, and writes them.

Each fit starts from the guesses in the header's comments, so its result depends only on those and
on the timings.
"""

import argparse
import importlib
import json
import lzma
import os
import re
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

HEADER = Path("kernels/matmul/sm90/fitted.h")
TIMINGS = Path("tools/fit/timings")
CONSTANT = re.compile(r"(\.\w+ = )([\d.e+-]+), +// From ([\d.e+-]+)\.$", re.MULTILINE)
SHAPE = ("op", "m", "n", "k", "experts", "from_bf16", "b_is_kn")

# Costs and times are compared as logarithms, and so are the constants, which keeps them positive.
SOFTNESS = 0.015  # A schedule that costs this much more is chosen e times less often.
NEARNESS = 0.3  # One that takes this much longer than the best counts e times less for accuracy.
ACCURACY = 4  # Times as well as choices: a model that only ranks would misjudge what was not timed.
CAUTION = 1e-4  # Holds a constant that the timings say little about near its guess.
ROUNDS = 24


class Timings:
    """A row for each shape, with a column for each of its schedules."""

    def __init__(self, records: list[dict[str, Any]]) -> None:
        self._schedules = importlib.import_module("_models").Schedules()
        rows = []
        for record in records:
            labels = self._schedules.add(*(record[key] for key in SHAPE), set(record["us"]))
            rows.append(torch.tensor([record["us"][label] for label in labels]).double().log())
        times = pad_sequence([row for row in rows if len(row)], True, torch.inf)
        self._timed = times.isfinite()
        self._times = times[self._timed]
        behind = times - times.amin(1, keepdim=True)
        self._weights = (-behind / NEARNESS).softmax(1)[self._timed]
        self._behind = behind.nan_to_num(posinf=0)

    def costs(self, constants: Tensor) -> Tensor:
        costs = self._schedules.costs(constants.exp().tolist())
        return torch.tensor(costs, dtype=torch.float64).log()

    def _by_shape(self, costs: Tensor) -> Tensor:
        return torch.full_like(self._behind, torch.inf).masked_scatter(self._timed, costs)

    def objective(self, costs: Tensor) -> Tensor:
        choices = (-self._by_shape(costs) / SOFTNESS).softmax(1)
        error = (self._weights * (costs - self._times).square()).sum()
        return ((choices * self._behind).sum() + ACCURACY * error) / len(self._behind)

    def losses(self, constants: Tensor) -> Tensor:
        """How much longer each shape's choice takes than its best schedule."""
        choices = self._by_shape(self.costs(constants)).argmin(1, keepdim=True)
        return self._behind.gather(1, choices).expm1()

    def summary(self, constants: Tensor) -> str:
        losses = self.losses(constants)
        return f"{len(losses)} shapes, mean loss {losses.mean():.1%}, worst {losses.max():.1%}"


def _step(timings: Timings, constants: Tensor, guesses: Tensor, damping: float) -> Tensor:
    """The best change of the constants, if the costs were linear in them."""
    costs, nudge = timings.costs(constants), 1e-5
    axes = torch.eye(len(constants), dtype=torch.float64)
    slopes = torch.stack([timings.costs(constants + nudge * axis) - costs for axis in axes], 1)
    slopes /= nudge
    used = slopes.any(0)  # The others belong to other products.
    slopes, drift = slopes[:, used], (constants - guesses)[used]
    change = torch.zeros_like(drift, requires_grad=True)
    optimizer = torch.optim.LBFGS([change], max_iter=80, line_search_fn="strong_wolfe")

    def evaluate() -> Tensor:
        optimizer.zero_grad()
        value = timings.objective(costs + slopes @ change)
        value = value + CAUTION * (drift + change).square().sum() + damping * change.square().sum()
        torch.autograd.backward(value)
        return value

    optimizer.step(evaluate)
    return torch.zeros_like(constants).masked_scatter(used, change.detach())


def fit(timings: Timings, guesses: Tensor) -> Tensor:
    def objective(constants: Tensor) -> Tensor:
        drift = (constants - guesses).square().sum()
        return timings.objective(timings.costs(constants)) + CAUTION * drift

    constants, damping = guesses, 1e-2
    for _ in range(ROUNDS):
        tried = constants + _step(timings, constants, guesses, damping)
        is_better = bool(objective(tried) < objective(constants))
        constants, damping = (tried, damping / 2) if is_better else (constants, damping * 4)
    return constants


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    os.chdir(os.environ["BUILD_WORKSPACE_DIRECTORY"])
    torch.set_num_threads(1)  # So that sums have one order.
    header = HEADER.read_text()
    guesses = [float(guess) for _, _, guess in CONSTANT.findall(header)]
    constants = torch.tensor(guesses, dtype=torch.float64).log()
    for path in sorted(TIMINGS.glob("*.jsonl.xz")):
        with lzma.open(path, "rt") as lines:
            timings = Timings([json.loads(line) for line in lines])
        print(f"{path.name}, with the guesses: {timings.summary(constants)}")
        constants = fit(timings, constants)
        print(f"{path.name}, fitted: {timings.summary(constants)}")
    values = iter(constants.exp().tolist())
    HEADER.write_text(CONSTANT.sub(lambda m: f"{m[1]}{next(values):.4g},  // From {m[3]}.", header))


if __name__ == "__main__":
    main()
