"""The model must catch what it is there for. BUILD.bazel plants these bugs in the real sources."""

import re
from dataclasses import replace

import pytest

from tests.amd.gpus import facts_of, only_on
from tests.support.mx import MxGemm

pytestmark = only_on("gfx1250")
NONE, SCALE_LAYOUT, OPERAND_LAYOUT, DROPPED_WAIT, SHORT_WAIT, DROPPED_BARRIER = range(6)
OVERLAPPING_PARTS, SHARED_LAYER, WRONG_HALF_WAVE = 6, 7, 11


@pytest.mark.parametrize("bug", [*range(1, 6), WRONG_HALF_WAVE])
def test_it_is_caught(planted, bug):
    problem = MxGemm.random(40, 72, 640, "cpu", a="e4m3", b="e2m1")
    problem.check(kernel="amd_scaled")
    planted.value = bug
    with pytest.raises(AssertionError, match="elements are wrong"):
        problem.check(kernel="amd_scaled")


@pytest.mark.parametrize("bug", [OVERLAPPING_PARTS, SHARED_LAYER])
def test_a_wrong_split_is_caught(chip, planted, bug):
    problem = MxGemm.random(5, 72, 640, "cpu", a="e4m3", b="e2m1")
    plans = problem.plans(facts_of(chip))
    (label,) = (label for label in plans if re.match("amd_scaled_small:.*parts=3,", label))
    problem.check(kernel=label)
    planted.value = bug
    with pytest.raises(AssertionError, match="elements are wrong"):
        problem.check(kernel=label)


def test_unit_scales_would_hide_a_wrong_scale_layout(planted):
    planted.value = SCALE_LAYOUT
    problem = MxGemm.random(40, 72, 640, "cpu", a="e4m3", b="e2m1")
    replace(problem, a_scale=None, b_scale=None).check(kernel="amd_scaled")
