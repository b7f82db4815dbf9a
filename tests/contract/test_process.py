"""What a fresh process needs, and how its environment steers the library."""

import os
import subprocess
import sys

import pytest

from tests.support.devices import DEVICES

# On a GPU, the very first launch is captured in a graph.
PROGRAM = """
import sys, torch, warpkiln as wk
assert not torch.cuda.is_initialized()
device = sys.argv[1]
x, w = (torch.full((rows, 256), 3.5, dtype=torch.bfloat16).to(device) for rows in (100, 128))
if device == "cuda":
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = wk.fp8_gemm(x, w, None, None)
    graph.replay()
else:
    y = wk.fp8_gemm(x, w, None, None)
print("result", y.cpu().unique().tolist())
"""
RESULT = "result [3136.0]"


def start(device, cwd=None, **environment):
    return subprocess.Popen(
        [sys.executable, "-B", "-c", PROGRAM, device],
        env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), **environment},
        cwd=cwd,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


@pytest.mark.parametrize("device", DEVICES)
def test_needs_no_toolchain_and_writes_no_file(device, tmp_path):
    tmp_path.chmod(0o555)
    home = {name: str(tmp_path) for name in ("HOME", "XDG_CACHE_HOME", "TMPDIR")}
    # The driver makes an empty cache folder of its own for any CUDA program.
    environment = {**home, "PATH": "", "CUDA_CACHE_DISABLE": "1"}
    for process in [start(device, tmp_path, **environment) for _ in range(8)]:
        assert RESULT in process.communicate()[0]
    assert not list(tmp_path.iterdir())


@pytest.mark.gpu
def test_switches():
    cases = [
        ({"WARPKILN_LOG_LEVEL": "debug"}, ["warpkiln: fp8_gemm runs ", RESULT]),
        ({"WARPKILN_LOG_LEVEL": "loud"}, ["ValueError: WARPKILN_LOG_LEVEL is 'loud'"]),
        ({"WARPKILN_PDL": "0", "TLLM_LOG_LEVEL": "nonsense"}, [RESULT]),
        ({"WARPKILN_PDL": "off"}, ["ValueError: WARPKILN_PDL is 'off', expected 0 or 1"]),
    ]
    for process, expected in [(start("cuda", **names), lines) for names, lines in cases]:
        output = process.communicate()[0]
        assert all(line in output for line in expected), output
