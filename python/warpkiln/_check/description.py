"""What `warpkiln check`, the shared tests and the evidence table need to know of an op."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

import warpkiln as wk
from warpkiln._C import DeviceFacts
from warpkiln._check.back_ends import BackEnd
from warpkiln._check.draws import Draw

# The keyword arguments of an op, with a tensor for each of its outputs.
Call = dict[str, Any]
# Takes a call after the op has run, and raises unless each element it wrote is within its bound.
Verifier = Callable[[Call], None]


@dataclass(frozen=True)
class Description:
    # Of the function in `warpkiln`, and of its twin in `warpkiln.reference`.
    name: str
    # Makes a valid call with finite values. The number of tokens is the size `m` or `batch`.
    make: Callable[[Draw], Call]
    # The pins of the usual calls that `check` runs. The contract tests take the first and the last.
    examples: Sequence[Mapping[str, Any]]
    # Computes the reference's result and the bound for a call, before the op has run.
    expect: Callable[[Call], Verifier]
    # By family of GPUs: what serves the op there, and how far that has been proven.
    back_ends: Mapping[str, BackEnd]
    # The arguments in which a NaN or an infinity has a documented effect.
    poisonable: tuple[str, ...]
    # The tensors that the function returns, and the arguments that it updates in place.
    outputs: tuple[str, ...] = ("out",)
    states: tuple[str, ...] = ()
    # The arguments whose last dimension could have another length in a valid call.
    elastic: tuple[str, ...] = ()
    # Runs a call, if the public function cannot be given its outputs.
    into: Callable[..., None] | None = None
    # The (label, cost) of each schedule of a call on a GPU, if the op has variants.
    plans: Callable[[Call, DeviceFacts], list[tuple[str, float]]] | None = None
    # Whether `expect` runs other ops of ours, and so needs the call on the device that will run it.
    expects_on_device: bool = False
    # Stands in for `expect` on a chip whose instructions have a bound of their own.
    expect_by_chip: Mapping[str, Callable[[Call], Verifier]] = field(default_factory=dict)

    def example(self, index: int, device: str = "cpu", version: int = 0, **pins: Any) -> Call:
        pins = {**self.examples[index], **pins}
        return self.make(Draw(index % len(self.examples), device, version, usual=True, **pins))

    def expect_on(self, chip: str | None) -> Callable[[Call], Verifier]:
        return self.expect_by_chip.get(chip or "", self.expect)

    def written(self, call: Call) -> list[str]:
        return [name for name in self.outputs + self.states if call.get(name) is not None]

    def schedules(self, call: Call, facts: DeviceFacts) -> dict[str, list[str]]:
        """The labels of each variant that serves the call, cheapest first."""
        labels: dict[str, list[str]] = {}
        if self.plans and call[self.outputs[0]].numel():
            for label, _ in sorted(self.plans(call, facts), key=lambda plan: plan[1]):
                labels.setdefault(label.partition(":")[0], []).append(label)
        return labels

    def run(self, call: Call, kernel: str | None = None) -> None:
        function = self.into or getattr(wk, self.name)
        function(**call, **({"kernel": kernel} if kernel else {}))


def tensors_of(call: Call) -> dict[str, Tensor]:
    return {name: value for name, value in call.items() if isinstance(value, Tensor)}


def by_position(op: str, call: Call, **defaults: Any) -> list[Any]:
    """The call in the order of the registered op's schema, which is how the binding takes it."""
    arguments = getattr(torch.ops.warpkiln, op).default._schema.arguments
    return [call.get(a.name, defaults.get(a.name, a.default_value)) for a in arguments]
