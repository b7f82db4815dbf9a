"""What a fresh process or a server's worker needs, and how its environment steers the library."""

import multiprocessing
import os
import subprocess
import sys
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import nullcontext

import pytest
import torch

from tests.contract.ops import OPS, for_each_op
from tests.support.devices import DEVICES
from tests.support.tensors import assert_same_bits, bits

# On a GPU, the very first launch is captured in a graph.
PROGRAM = """
import sys, torch, warpkiln as wk
import warpkiln.integrations.sglang, warpkiln.integrations.vllm
assert not torch.cuda.is_initialized()
assert not {"transformers", "vllm", "sglang"} & sys.modules.keys()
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


def start(device, cwd=None, program=PROGRAM, **environment):
    return subprocess.Popen(
        [sys.executable, "-B", "-c", program, device],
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


def results(device, threads):
    """The bytes that each op writes. The threads make each first call at once, on own streams."""
    # After a fork torch rebuilds its thread pool on first use, and threads that race to do so fail.
    torch.set_num_threads(1)
    torch.manual_seed(0)
    problems = [
        (call, [[tensor.clone() for tensor in tensors] for _ in range(threads)])
        for call, tensors in (make(40, device, 0) for make in OPS.values())
    ]
    on_gpu = device != "cpu"
    if on_gpu:
        torch.cuda.synchronize(device)
    together = threading.Barrier(threads, timeout=120)

    def work(call, tensors):
        with torch.cuda.stream(torch.cuda.Stream(device)) if on_gpu else nullcontext():
            together.wait()
            return [bits(tensor).cpu().numpy().tobytes() for tensor in call(*tensors)]

    with ThreadPoolExecutor(threads) as pool:
        by_op = [list(pool.map(work, [call] * threads, inputs)) for call, inputs in problems]
    return list(zip(*by_op, strict=True))


def serve(device):
    """As a tensor-parallel server: the parent has used us, and leaves the GPUs to its workers."""
    torch.set_num_threads(1)  # OpenMP's threads do not survive a fork.
    results("cpu", 1)
    count = torch.cuda.device_count()
    ranks = [device if device == "cpu" else f"cuda:{rank % count}" for rank in range(2)]
    got = []
    for method in ("fork", "spawn"):
        with ProcessPoolExecutor(2, multiprocessing.get_context(method)) as pool:
            got += [each for worker in pool.map(results, ranks, [3, 3]) for each in worker]
    print("agreeing threads:", got.count(results(device, 1)[0]))


@pytest.mark.parametrize("device", DEVICES)
def test_threads_of_forked_and_spawned_workers(device):
    program = "import sys, tests.contract.test_process as t; t.serve(sys.argv[1])"
    output = start(device, program=program).communicate()[0]
    assert "agreeing threads: 12" in output, output


@pytest.mark.gpu
@for_each_op
def test_a_device_that_is_not_the_current_one(make):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    call, tensors = make(40, "cuda:0", 0)
    stream = torch.cuda.Stream(1)
    with torch.cuda.stream(stream):
        moved = [tensor.to("cuda:1") for tensor in tensors]
        with torch.cuda.device(0):
            got = call(*moved)
            assert torch.cuda.current_device() == 0
    stream.synchronize()
    for result, expected in zip(got, call(*tensors), strict=True):
        assert result.device.index == 1
        assert_same_bits(result, expected)
