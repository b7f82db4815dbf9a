"""Each op as a function of tensors, for the rules that hold for all of them."""

from typing import NamedTuple

import pytest

import warpkiln as wk
from warpkiln._check.description import Description, tensors_of
from warpkiln._check.descriptions import OPS as DESCRIPTIONS


class Example(NamedTuple):
    op: Description
    index: int

    def arguments(self, rows, device, version):
        """Those of the public function, which then allocates its outputs."""
        call = self.op.example(self.index, device, version, m=rows, batch=rows)
        call |= {name: tensor.contiguous() for name, tensor in tensors_of(call).items()}
        return {name: value for name, value in call.items() if name not in self.op.outputs}

    def __call__(self, rows, device, version):
        """Gives (call, tensors). call(*tensors) returns a tuple of every tensor that it writes."""
        arguments, function = self.arguments(rows, device, version), getattr(wk, self.op.name)
        tensors, states = tensors_of(arguments), self.op.written(arguments)
        options = {name: value for name, value in arguments.items() if name not in tensors}
        names = list(tensors)

        def call(*values):
            given = dict(zip(names, values, strict=True))
            result = function(**given, **options)
            results = result if isinstance(result, tuple) else (result,)
            return (*results, *(given[name] for name in states))

        return call, list(tensors.values())


OPS = {
    f"{name}-{label}": Example(op, index)
    for name, op in DESCRIPTIONS.items()
    for label, index in (("first", 0), ("last", -1))
}

for_each_op = pytest.mark.parametrize("make", OPS.values(), ids=OPS.keys())
