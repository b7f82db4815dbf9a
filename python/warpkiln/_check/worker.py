"""The process that touches the GPU: `python -m warpkiln._check.worker DEVICE OP:KERNEL...`."""

import sys

import torch

from warpkiln._C import UnsupportedError
from warpkiln._check.cases import cases_of
from warpkiln._check.supervisor import FAILED, PASSED, SKIPPED, Outcome


def run_job(job: str, device: str) -> Outcome:
    op, _, kernel = job.partition(":")
    passed, refusal = 0, ""
    for case in cases_of(op):
        try:
            case.run(device, kernel or None)
            passed += 1
        except Exception as error:  # A fault may surface as anything.
            _, refused, reason = str(error).partition("cannot serve this call: ")
            if not (refused and isinstance(error, (ValueError, UnsupportedError))):
                lines = f"{type(error).__name__}: {error}".splitlines()
                return Outcome(FAILED, f"{case.label}: {lines[0]}")
            refusal = refusal or reason
    if not passed:
        return Outcome(SKIPPED, refusal)
    return Outcome(PASSED, f"{passed} of {len(cases_of(op))} cases served")


if __name__ == "__main__":
    torch.set_num_threads(1)  # On problems this small, more only spin.
    for job in sys.argv[2:]:
        run_job(job, sys.argv[1]).announce()
