"""Every op works under torch's tracers, graphs, streams and threads."""

import inspect
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch._inductor.ir import FallbackKernel
from torch.fx.experimental import _config as shapes_config
from torch.fx.experimental.proxy_tensor import make_fx

from tests.contract.ops import for_each_op
from tests.support.devices import DEVICES
from tests.support.fp8 import Gemm
from tests.support.tensors import assert_same_bits

on_each_device = pytest.mark.parametrize("device", DEVICES)


def assert_like_eager(got, make, *problem):
    call, tensors = make(*problem)
    for result, expected in zip(got, call(*tensors), strict=True):
        assert_same_bits(result, expected)


@for_each_op
@on_each_device
@torch._dynamo.config.patch(error_on_recompile=True)
@shapes_config.patch(use_duck_shape=False)  # Or sizes that happen to be equal are taken for one.
def test_compiles_to_one_graph(make, device):
    torch._dynamo.reset()
    # Inductor needs a host compiler for the CPU.
    backend = "aot_eager" if device == "cpu" else "inductor"
    compiled = torch.compile(make(5, device, 0)[0], backend=backend, fullgraph=True, dynamic=True)
    for rows in (131, 150, 300):  # torch specialises on a size of 1, such as one block of rows.
        assert_like_eager(compiled(*make(rows, device, 0)[1]), make, rows, device, 0)


def test_no_optional_argument_has_a_name_that_inductor_uses():
    schemas = [s for s in torch._C._jit_get_all_schemas() if s.name.startswith("warpkiln::")]
    optional = {a.name for schema in schemas for a in schema.arguments if a.has_default_value()}
    assert optional and optional.isdisjoint(inspect.signature(FallbackKernel.create).parameters)


@for_each_op
@on_each_device
@pytest.mark.parametrize("mode", ["real", "fake", "symbolic"])
def test_make_fx_keeps_the_op(make, device, mode):
    call, tensors = make(5, device, 0)
    graph = make_fx(lambda *args: call(*args), tracing_mode=mode)(*tensors)
    assert_like_eager(graph(*make(5, device, 1)[1]), make, 5, device, 1)


@for_each_op
def test_meta_tensors_give_shapes(make):
    call, tensors = make(5, "cpu", 0)
    results = call(*(tensor.to("meta") for tensor in tensors))
    assert [(t.shape, t.dtype) for t in results] == [(t.shape, t.dtype) for t in call(*tensors)]


@for_each_op
@on_each_device
def test_inference_mode(make, device):
    with torch.inference_mode():
        call, tensors = make(5, device, 0)
        got = call(*tensors)
    assert_like_eager(got, make, 5, device, 0)


@on_each_device
def test_writing_out_bumps_its_version(device):
    out = torch.zeros(4, 8, device=device)
    saved = (torch.ones(4, 8, device=device, requires_grad=True) * out).sum()
    Gemm.random(4, 8, 128, device).run(out=out)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        saved.backward()


@pytest.mark.gpu
@for_each_op
@pytest.mark.parametrize("rows", [3, 300])
def test_graph_replays_with_new_data(make, rows):
    call, tensors = make(rows, "cuda", 0)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        got = call(*tensors)
    for seed in (1, 2):
        for tensor, fresh in zip(tensors, make(rows, "cuda", seed)[1], strict=True):
            tensor.copy_(fresh)
        graph.replay()
        assert_like_eager(got, make, rows, "cuda", seed)


@pytest.mark.gpu
@for_each_op
def test_new_threads_on_their_own_streams(make):
    problems = [make(40, "cuda", seed) for seed in range(4)]
    torch.cuda.synchronize()

    def work(problem):
        call, tensors = problem
        with torch.cuda.stream(torch.cuda.Stream()):
            late = [torch.zeros_like(tensor) for tensor in tensors]
            torch.cuda._sleep(10_000_000)  # On any other stream, the op would read the zeros.
            for target, tensor in zip(late, tensors, strict=True):
                target.copy_(tensor)
            got = call(*late)
            torch.cuda.current_stream().synchronize()
        return got

    with ThreadPoolExecutor(4) as pool:
        for seed, got in enumerate(pool.map(work, problems)):
            assert_like_eager(got, make, 40, "cuda", seed)


@pytest.mark.gpu
@pytest.mark.parametrize("m", [1, 64, 1000])
def test_fp8_gemm_with_out_allocates_nothing(m):
    problem = Gemm.random(m, 576, 7168, "cuda")
    out = problem.run()
    before = torch.cuda.memory_stats()["allocation.all.allocated"]
    problem.run(out=out)
    assert torch.cuda.memory_stats()["allocation.all.allocated"] == before
