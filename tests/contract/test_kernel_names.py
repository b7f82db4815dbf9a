"""A kernel's name is checked with the other arguments, so also where nothing would be launched."""

import pytest

from tests.support.devices import DEVICES
from warpkiln._check.descriptions import OPS


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", [name for name, op in OPS.items() if op.plans])
def test_an_empty_call_refuses_an_unknown_kernel(device, name):
    call = OPS[name].example(0, device, m=0, batch=0)
    with pytest.raises(ValueError, match="kernel is 'sm90_fastest', expected one of"):
        OPS[name].run(call, "sm90_fastest")
