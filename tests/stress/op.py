"""What the stress tests need to know of an op. A call is a dict of its keyword arguments."""

from collections.abc import Callable
from dataclasses import dataclass

import torch


@dataclass(frozen=True)
class Op:
    name: str
    function: Callable
    # draw -> a valid call with finite values.
    make: Callable
    # call -> a function that, once the op has run, holds what the call wrote to its bound.
    expect: Callable
    # The arguments in which a NaN or an infinity has a documented effect.
    poisonable: tuple
    writable: tuple = ("out",)
    # (call, device facts) -> the (label, cost) of each schedule, if the op has variants.
    plans: Callable | None = None

    def written(self, call):
        return [name for name in self.writable if call.get(name) is not None]

    def schedules(self, call, facts):
        """The labels of each variant that serves the call, cheapest first."""
        labels = {}
        if self.plans and call["out"].numel():
            for label, _ in sorted(self.plans(call, facts), key=lambda plan: plan[1]):
                labels.setdefault(label.partition(":")[0], []).append(label)
        return labels

    def run(self, call, kernel=None):
        self.function(**call, **({"kernel": kernel} if kernel else {}))


def tensors_of(call):
    return {name: value for name, value in call.items() if torch.is_tensor(value)}


def nan_unless_finite(tensor):
    """The manual leaves open which of NaN and infinity a poisoned result is."""
    return tensor.nan_to_num(torch.nan, torch.nan, torch.nan)


def describe(call):
    def one(value):
        if not torch.is_tensor(value):
            return repr(value)
        text = f"{value.dtype} {tuple(value.shape)} strides {value.stride()}"
        text += f" at {value.data_ptr() % 256} mod 256 on {value.device}"
        is_index = value.dtype in (torch.int32, torch.int64) and value.numel() <= 64
        return f"{text} {value.tolist()}" if is_index else text

    return "\n".join(f"  {name}: {one(value)}" for name, value in call.items() if value is not None)
