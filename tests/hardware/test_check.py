"""`warpkiln check`: that it passes good kernels, fails bad ones, and survives the worst."""

import contextlib
import sys

import pytest
import torch

from warpkiln._check import supervisor
from warpkiln._check.description import Description
from warpkiln._check.descriptions import OPS
from warpkiln._check.supervisor import FAILED, PASSED, SKIPPED, supervise
from warpkiln._check.worker import run_job
from warpkiln._cli import main

torch.set_num_threads(1)  # On problems this small, more only spin.

# It loads the supervisor's file alone, since importing the package takes seconds.
WORKER = f"""
import os, runpy, sys, time
Outcome = runpy.run_path({supervisor.__file__!r})["Outcome"]
for job in sys.argv[1:]:
    print("noise", end="", flush=True)
    if job == "abort": os.abort()
    if job == "hang": time.sleep(600)
    Outcome(job, str(os.getpid())).announce()
"""


def test_a_crash_or_a_hang_loses_one_job():
    jobs = [PASSED, "abort", PASSED, "hang", SKIPPED, FAILED, PASSED]
    outcomes = list(supervise([sys.executable, "-c", WORKER], jobs, timeout=5))
    assert [o.status for o in outcomes] == [PASSED, FAILED, PASSED, FAILED, SKIPPED, FAILED, PASSED]
    assert outcomes[1].detail == "the process ended with status -6; noise"
    assert outcomes[3].detail == "it hung: no result in 5 s"
    assert outcomes[4].detail == outcomes[5].detail != outcomes[6].detail


@pytest.mark.parametrize("op", OPS)
def test_one_wrong_element_fails(op, monkeypatch):
    assert run_job(f"{op}:", "cpu").status == PASSED
    run = Description.run

    def spoiled(self, call, kernel):
        run(self, call, kernel)
        last = call[self.outputs[-1]]
        last[(0,) * last.dim()] += 2 + (last.abs().max() if last.is_floating_point() else 0)

    monkeypatch.setattr(Description, "run", spoiled)
    outcome = run_job(f"{op}:", "cpu")
    assert outcome.status == FAILED
    assert "AssertionError: 1 of " in outcome.detail


@pytest.mark.parametrize(
    ("chip", "a", "passes"),
    [("gfx950", "e4m3", True), ("gfx950", torch.bfloat16, False), ("sm_90", "e4m3", False)],
)
def test_only_amds_scaled_instructions_have_the_wider_bound(chip, a, passes):
    op = OPS["mx_gemm"]
    call = op.example(0, a=a, b="e4m3", out_dtype=torch.float32)
    verify = op.expect_on(chip)(call)
    op.run(call)
    call["out"] *= 1 + 2**-14
    with contextlib.nullcontext() if passes else pytest.raises(AssertionError, match="are wrong"):
        verify(call)


def test_a_refusal_is_no_failure():
    assert run_job("gemm:simt", "cpu") == (SKIPPED, "a is on cpu, expected a GPU")


def test_the_report(capsys):
    assert main(["check", "moe", "--device", "cpu"]) == 0
    report = capsys.readouterr().out
    assert f"torch {torch.__version__}" in report
    cases = len(OPS["moe"].examples)
    assert (
        f"| moe | (default) | passed | {cases} of {cases} cases served |\n\n1 passed, 0" in report
    )


@pytest.mark.parametrize("arguments", ["matmul", "--device cuda:99"])
def test_bad_arguments(arguments, capsys):
    assert main(["check", *arguments.split()]) == 1
    assert not capsys.readouterr().out


@pytest.mark.gpu
def test_every_kernel_passes(capsys):
    assert main(["check"]) == 0
    assert "| gemm | simt | passed |" in capsys.readouterr().out
