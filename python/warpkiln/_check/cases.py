"""Calls that are ready to run on any device. Their exact results are computed once, on the CPU."""

import functools

import torch
from torch import Tensor

from warpkiln._check.description import Call, Description, tensors_of
from warpkiln._check.descriptions import OPS
from warpkiln._info import arch_of


class Case:
    def __init__(self, op: Description, call: Call, label: str = "") -> None:
        self._op, self._call, self.label = op, moved(call, "cpu"), label
        self._verifier = functools.cache(lambda chip: op.expect_on(chip)(self._call))

    def run(self, device: str, kernel: str | None) -> None:
        call = moved(self._call, device)
        chip = arch_of(torch.device(device).index or 0) if device != "cpu" else None
        on_device = self._op.expects_on_device
        verify = self._op.expect_on(chip)(call) if on_device else self._verifier(chip)
        self._op.run(call, kernel)
        verify(call if on_device else moved(call, "cpu"))


def moved(call: Call, device: str) -> Call:
    """A copy with the same strides, since kernels choose their paths by them."""

    @functools.cache  # A tensor that is given twice, such as `acc` and `out`, stays one tensor.
    def copy_of(tensor: Tensor) -> Tensor:
        whole = tensor.as_strided((tensor.untyped_storage().nbytes() // tensor.itemsize,), (1,), 0)
        copy = whole.view(torch.uint8).to(device, copy=True).view(tensor.dtype)
        return copy.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())

    return call | {name: copy_of(tensor) for name, tensor in tensors_of(call).items()}


@functools.lru_cache(maxsize=1)
def cases_of(name: str) -> list[Case]:
    """The op's examples."""
    op = OPS[name]
    labels = (", ".join(f"{key}={value}" for key, value in pins.items()) for pins in op.examples)
    return [Case(op, op.example(index), label) for index, label in enumerate(labels)]
