"""The 16-row tile and its split of K, in the emulator and in the planner."""

import re
from collections.abc import Callable
from typing import Any

import pytest
import torch

from tests.amd.gpus import facts_of, only_on, recording
from tests.matmul import exact
from tests.support.fp8 import Gemm
from tests.support.gemm import HALVES, Product
from tests.support.mx import FORMATS, MxGemm
from tests.support.tensors import assert_same_bits
from warpkiln import _C
from warpkiln._check.bounds import FLOAT32_RANDOM_DATA

Problem = Gemm | MxGemm | Product
F32 = torch.float32

PROBLEMS: dict[str, Callable[[int, int, int], Problem]] = {
    "fp8": lambda *shape: Gemm.random(*shape, "cpu", row_scales=True, bias=True),
    "mx": lambda *shape: MxGemm.random(*shape, "cpu", a="e4m3", bias=True, acc=True),
    "float16 by mx": lambda *shape: MxGemm.random(*shape, "cpu", a=torch.float16, b="e4m3"),
    "nk": lambda *shape: Product.random(*shape, "cpu", dtype=HALVES[0], acc=F32),
    "kn": lambda *shape: Product.random(*shape, "cpu", dtype=HALVES[1], trans_b=False),
}


def parts_of(label: str) -> int:
    return int(re.findall(r"parts=(\d+)", label)[0])


def small(plans: dict[str, float]) -> dict[int, str]:
    """The labels of the best small variant, by their parts."""
    labels = [label for label in plans if "_small:" in label]
    name = min(labels, key=plans.__getitem__).partition(":")[0]
    return {parts_of(label): label for label in labels if label.startswith(name)}


def check(problem: Problem, kernel: str) -> torch.Tensor:
    got = problem.check(out_dtype=F32, kernel=kernel)
    problem.assert_result(got, FLOAT32_RANDOM_DATA)  # The emulator sums FP8 exactly too.
    return got


def large_gpu(chip: str) -> _C.DeviceFacts:
    return _C.DeviceFacts(0, 256, 64 << 10, 64 << 10, 4 << 20, 5000, int(chip[3:]))


@pytest.mark.parametrize("name", PROBLEMS)
def test_every_split(chip: str, name: str) -> None:
    """Parts of unequal length, of one step, with a partial last step, and across two planes."""
    for shape, least in [((3, 24, 800), 6), ((19, 136, 544), 4), ((1, 8, 32), 1)]:
        problem = PROBLEMS[name](*shape).placed()
        labels = small(problem.plans(facts_of(chip)))
        assert max(labels) >= least
        for label in labels.values():
            print(label)
            check(problem, label)


@pytest.mark.parametrize("b", FORMATS)
@pytest.mark.parametrize("a", [*FORMATS, torch.bfloat16], ids=str)
def test_every_format_pair(chip: str, a: str | torch.dtype, b: str) -> None:
    problem = MxGemm.random(13, 130, 416, "cpu", a=a, b=b).placed()
    check(problem, small(problem.plans(facts_of(chip)))[3])


@pytest.mark.parametrize("trans_b", [False, True])
@pytest.mark.parametrize("dtype", HALVES, ids=str)
def test_a_batch_is_not_split(chip: str, dtype: torch.dtype, trans_b: bool) -> None:
    for k in (200, 0):
        problem = Product.random(5, 40, k, "cpu", batch=2, dtype=dtype, trans_b=trans_b, acc=dtype)
        (label,) = small(problem.plans(facts_of(chip))).values()
        check(problem, label)


@pytest.mark.parametrize("activation", exact.ACTIVATIONS)
@pytest.mark.parametrize("op", exact.DENSE)
def test_the_epilogue_comes_once_after_all_parts(chip: str, op: str, activation: str) -> None:
    call = exact.dressed(exact.make(op, (5,), 48, 384, "cpu"), activation, F32, torch.bfloat16)
    exact.check(op, call, kernel=small(exact.plans(op, call, facts_of(chip)))[3])


@only_on("gfx950")
def test_parts_are_added_in_order(chip: str) -> None:
    """In float32, 2^24 + 1 + 1 - 2^24 loses both ones from left to right, and one in halves."""
    b = torch.zeros(1, 256, dtype=torch.bfloat16)
    b[0, ::64] = torch.tensor([2.0**24, 1, 1, -(2.0**24)])
    problem = Product(torch.ones_like(b), b, trans_b=True)
    labels = small(problem.plans(facts_of(chip)))
    assert problem.run(kernel=labels[4], out_dtype=F32).item() == 0
    assert problem.run(kernel=labels[2], out_dtype=F32).item() == 1


@pytest.mark.parametrize("name", PROBLEMS)
def test_both_tiles_give_the_same_bits_with_batch_invariant(chip: str, name: str) -> None:
    problem = PROBLEMS[name](18, 24, 544)
    labels = small(problem.plans(facts_of(chip)))
    family = labels[1].partition("_small")[0]
    tall = "amd_tile" if family == "amd" else family
    options: dict[str, Any] = {"batch_invariant": True, "out_dtype": F32}
    with recording() as launches:
        got = problem.run(**options)
    assert launches[-1][1].endswith("_small")
    assert_same_bits(got, problem.run(kernel=tall, **options))
    with pytest.raises(ValueError, match="names no schedule"):
        problem.run(kernel=labels[2], **options)


@pytest.mark.parametrize("op", ["fp8_grouped_gemm", "mx_gemm"])
def test_the_two_tiles_share_unlike_groups(op: str) -> None:
    offsets = [2, 2, 3, 20, *[190] * 25, 191, 192, 200]  # One tall group among many short ones.
    call = exact.make(op, (200,), 16, 256, "cpu", offsets=offsets)
    with recording() as launches:
        exact.check(op, exact.dressed(call, "silu", F32))
    assert [kernel.endswith("_small") for name, kernel in launches if name == op] == [True, False]


@pytest.mark.parametrize("op", exact.DENSE)
def test_the_planner_splits_only_to_fill_the_gpu(chip: str, op: str) -> None:
    def choice(m: int, n: int, **options: bool) -> tuple[bool, int]:
        call = exact.make(op, (1,), 128, 4096, "cpu")
        for name, rows in [("a", m), ("a_scale", m), ("b", n), ("b_scale", n)]:
            if call.get(name) is not None:
                call[name] = call[name][:1].expand(rows, -1)
        plans = exact.plans(op, call | options, large_gpu(chip))
        best = min(plans, key=plans.__getitem__)
        return "_small" in best, parts_of(best)

    assert choice(4, 4096) == (True, 8)
    assert choice(4, 4096, batch_invariant=True) == (True, 1)
    assert choice(4, 32768) == (True, 1)
    assert choice(1024, 4096) == (False, 1)
