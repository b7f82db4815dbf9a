"""Every op has a description, and its examples are what they say."""

import pytest

import warpkiln as wk
from tests.support.devices import H100
from warpkiln._check.descriptions import OPS
from warpkiln._check.draws import Draw


def test_every_op_is_described():
    assert sorted(op.name for op in OPS.values()) == sorted(OPS) == sorted(wk.reference.__all__)


@pytest.mark.parametrize("name", OPS)
def test_examples_pin_every_size_and_nothing_that_is_not_drawn(name):
    for pins in OPS[name].examples:
        OPS[name].make(draw := Draw(0, "cpu", usual=True, **pins))
        assert {*draw.sizes_drawn} <= pins.keys() <= {*draw.sizes_drawn, *draw.options_drawn}


@pytest.mark.parametrize("name", [name for name, op in OPS.items() if op.plans])
def test_examples_reach_every_variant_for_hopper(name):
    op = OPS[name]
    served = {v for i in range(len(op.examples)) for v in op.schedules(op.example(i), H100)}
    assert served and {v for v in wk.kernels(name) if v.startswith("sm90")} <= served
