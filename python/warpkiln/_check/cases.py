"""An op's examples, ready to run on any device. Inputs and exact results are made on the CPU."""

import functools

import torch
from torch import Tensor

from warpkiln._check.description import Call, Description, tensors_of
from warpkiln._check.descriptions import OPS


class Case:
    def __init__(self, op: Description, index: int) -> None:
        self._op, self._call = op, op.example(index)
        self._verify = None if op.expects_on_device else op.expect(self._call)
        self.label = ", ".join(f"{name}={value}" for name, value in op.examples[index].items())

    def run(self, device: str, kernel: str | None) -> None:
        call = _moved(self._call, device)
        verify = self._verify or self._op.expect(call)
        self._op.run(call, kernel)
        verify(_moved(call, "cpu") if self._verify else call)


def _moved(call: Call, device: str) -> Call:
    """A copy with the same strides, since kernels choose their paths by them."""

    @functools.cache  # A tensor that is given twice, such as `acc` and `out`, stays one tensor.
    def moved(tensor: Tensor) -> Tensor:
        whole = tensor.as_strided((tensor.untyped_storage().nbytes() // tensor.itemsize,), (1,), 0)
        copy = whole.view(torch.uint8).to(device, copy=True).view(tensor.dtype)
        return copy.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())

    return call | {name: moved(tensor) for name, tensor in tensors_of(call).items()}


@functools.lru_cache(maxsize=1)
def cases_of(op: str) -> list[Case]:
    return [Case(OPS[op], index) for index in range(len(OPS[op].examples))]
