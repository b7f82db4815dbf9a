"""`warpkiln bench`: its arguments and its reports. No test depends on a time."""

import json
import weakref

import pytest
import torch

from warpkiln._cli import main
from warpkiln.bench import _planner, _report
from warpkiln.bench._suite import Result
from warpkiln.bench._timing import Replay, reason

RESULTS = [
    Result("op", "small", "1x2", 8_000_000, 0, ["k"], {"warpkiln": 4, "slow": 20, "quick": 16}),
    Result("op", "small", "3x4", 8_000_000, 0, ["k"], {"warpkiln": 4, "quick": 2.25}),
    Result("op", "alone", "5x6", 1, 0, ["k"], {"warpkiln": 4}, absent={"quick": "not installed"}),
]


def test_table_compares_with_the_best_peer():
    lines = [" ".join(line.split()) for line in _report.table(RESULTS).splitlines()]
    assert "1x2 4.0 2.00 - 16.0 4.00 quick k" in lines
    assert "geometric mean 1.500x over 2 cases, from 0.56x to 4.00x" in lines
    assert "without quick: not installed" in lines


def test_a_peers_refusal_names_no_folder():
    error = RuntimeError("at /home/a/site-packages/peer/ops.cuh:9: bad heads/groups/dim\nand more")
    assert reason(error) == "RuntimeError: at ops.cuh:9: bad heads/groups/dim"


def test_json_and_plot(tmp_path):
    _report.write_json(tmp_path / "out.json", {"gpu": "some"}, RESULTS)
    stored = json.loads((tmp_path / "out.json").read_text())
    assert [Result(**result) for result in stored["results"]] == RESULTS
    _report.write_plot(tmp_path / "out.png", "title", RESULTS)
    assert (tmp_path / "out.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("nothing", "the suite is 'nothing', expected one of"),
        ("--shape 1,2,3", "--shape needs exactly one suite"),
        ("fp8_gemm --shape 1,2", "--shape is (1, 2), expected M,N,K"),
        ("fp8_gemm --kernel sm80", "--kernel needs the suite bf16_weights"),
        ("--json no/such/folder.json", "expected a file in a folder that exists"),
        ("--plot plot.txt", "expected a .png or .svg file"),
    ],
)
def test_bad_arguments(arguments, message, capsys):
    assert main(["bench", *arguments.split()]) == 1
    assert message in capsys.readouterr().err


@pytest.mark.gpu
def test_a_run(tmp_path):
    path = tmp_path / "out.json"
    assert main(f"bench fp8_gemm --shape 128,512,512 --peers cublas --json {path}".split()) == 0
    (result,) = json.loads(path.read_text())["results"]
    libraries = {name.split()[0] for name in result["us"] | result["absent"]}
    assert libraries == {"warpkiln", "cublas"}
    assert result["kernels"]


@pytest.mark.gpu
def test_a_forced_family(tmp_path, capsys):
    path, command = tmp_path / "out.json", "bench bf16_weights --shape 8,512,512 --kernel"
    assert main(f"{command} sm8 --json {path}".split()) == 0
    results = json.loads(path.read_text())["results"]
    assert [kernel[:3] for result in results for kernel in result["kernels"]] == ["sm8"] * 3
    assert main(f"{command} sm7".split()) == 1
    assert "no such kernel serves 8x512x512" in capsys.readouterr().err


@pytest.mark.gpu
@pytest.mark.parametrize("op", _planner.OPS)
def test_a_planners_choice_meets_its_rivals(op):
    found = _planner.sweep(op, _planner.Shape(33, 4096, 1024))
    assert len(found["us"]) > 1 and found["best"] in found["us"]
    assert found["loss"] >= 0


@pytest.mark.gpu
def test_a_replay_keeps_its_tensors_alive():
    total = torch.zeros(4, device="cuda")
    alive, replay = weakref.ref(total), Replay(total.add_, [1])
    del total
    replay.microseconds()
    assert alive().tolist() == [16] * 4
