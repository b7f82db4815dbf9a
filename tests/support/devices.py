"""The devices that tests run on, and those that planners are asked about."""

import pytest

from warpkiln import _C

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]

H100 = _C.DeviceFacts(90, 132, 232448, 233472, 50 << 20, 3352)
H20 = _C.DeviceFacts(90, 78, 232448, 233472, 60 << 20, 4022)
A100 = _C.DeviceFacts(80, 108, 166912, 167936, 40 << 20, 2039)
