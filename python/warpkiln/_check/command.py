"""Test every kernel on this GPU against float64, and print a report for a bug tracker."""

import argparse
import os
import platform
import sys
from collections import Counter

import torch

from warpkiln import _C
from warpkiln._check.descriptions import OPS
from warpkiln._check.supervisor import FAILED, PASSED, SKIPPED, supervise
from warpkiln._info import arch_of, versions
from warpkiln._usage import UsageError, positive_int
from warpkiln.ops._kernels import VARIANTS, kernels


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("ops", nargs="*", metavar="OP", help=f"of {', '.join(OPS)}")
    parser.add_argument("--device", default="cuda:0", help="cuda:N, or cpu for the reference alone")
    parser.add_argument(
        "--timeout",
        type=positive_int,
        default=120,
        metavar="SECONDS",
        help="after which a kernel counts as hung (default: %(default)s)",
    )


def _describe(device: str) -> str:
    if device == "cpu":
        return "cpu, where the ops run their reference: no kernel is tested"
    if not torch.cuda.device_count():
        raise UsageError("it needs a GPU, and torch finds none")
    names = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    if device not in ["cuda", *names]:
        raise UsageError(f"--device is {device!r}, expected cpu or one of {', '.join(names)}")
    index = torch.device(device).index or 0
    runtime = f"HIP {torch.version.hip}" if torch.version.hip else f"CUDA {torch.version.cuda}"
    return f"{torch.cuda.get_device_name(index)}, {arch_of(index)}, torch's {runtime}"


def _jobs(ops: list[str], device: str) -> list[str]:
    """Each op with the planner's choice, and with each of its variants."""
    for op in ops:
        if op not in OPS:
            raise UsageError(f"the op is {op!r}, expected one of {', '.join(OPS)}")
    if device != "cpu" and not _C.cuinfer_load_error():
        return ["gemm:cuinfer"]  # Nothing else runs on Iluvatar's GPUs.
    return [
        f"{op}:{kernel}"
        for op in ops or OPS
        for kernel in ["", *(kernels(op) if op in VARIANTS and device != "cpu" else [])]
    ]


def run(arguments: argparse.Namespace) -> None:
    jobs, device = _jobs(arguments.ops, arguments.device), _describe(arguments.device)
    print(f"- {versions()}, Python {platform.python_version()}, {platform.platform()}")
    print(f"- built for {_C.ARCHS.replace(',', ', ')}")
    print(f"- {device}")
    for name in sorted(name for name in os.environ if name.startswith("WARPKILN_")):
        print(f"- {name}={os.environ[name]}")
    print("\n| op | kernel | result | detail |\n|---|---|---|---|", flush=True)

    # The child must import what this process did, however that was found.
    start = f"import runpy, sys; sys.path[:] = {sys.path!r}; "
    start += "runpy.run_module('warpkiln._check.worker', run_name='__main__')"
    worker = [sys.executable, "-B", "-c", start, arguments.device]
    counts: Counter[str] = Counter()
    for job, (status, detail) in zip(jobs, supervise(worker, jobs, arguments.timeout), strict=True):
        op, _, kernel = job.partition(":")
        counts[status] += 1
        cells = (op, kernel or "(default)", status, detail.replace("|", "/"))
        print(f"| {' | '.join(cells)} |", flush=True)
    print(
        f"\n{counts[PASSED]} passed, {counts[FAILED]} failed, {counts[SKIPPED]} do not serve here"
    )
    if counts[FAILED]:
        raise UsageError("some kernels failed: please file the report above")
