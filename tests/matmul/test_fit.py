"""The program that fits the cost models, and the timings that it reads."""

import json
import lzma

import pytest
import torch

import fit
from warpkiln import _C
from warpkiln.bench._models import WEIGHTS

FILES = sorted(fit.TIMINGS.glob("*.jsonl.xz"))


def records(path):
    with lzma.open(path, "rt") as lines:
        return [json.loads(line) for line in lines]


def test_no_fit_sees_a_shape_of_the_benchmarks():
    fitted = {(record["n"], record["k"]) for path in FILES for record in records(path)}
    assert len(fitted) > 500
    assert not fitted & set(WEIGHTS)


@pytest.mark.skipif("sm_90a" not in _C.ARCHS, reason="not built for sm_90a")
@pytest.mark.parametrize("path", FILES, ids=lambda path: path.name)
def test_the_committed_constants_choose_well_on_the_committed_timings(path):
    values = [float(value) for _, value, _ in fit.CONSTANT.findall(fit.HEADER.read_text())]
    losses = fit.Timings(records(path)).losses(torch.tensor(values, dtype=torch.float64).log())
    assert losses.mean() < 0.03
