"""`gemm` through a stand-in for Iluvatar's library.

The tensors are host memory that poses as CUDA memory, and no NVIDIA device is visible, so any call
of NVIDIA's runtime on the way would fail. The disguise lasts, so this file has a process to itself.
"""

import ctypes
import os
import warnings
from dataclasses import replace

import pytest
import torch
from runfiles import runfiles

import warpkiln as wk
from tests.support.gemm import Product
from tests.support.tensors import LAYOUTS, guarded
from warpkiln.compat.cuinfer import cuinfer_gemm, cuinfer_gemm_batched

both_directions = pytest.mark.parametrize("trans_b", [False, True])


class State(ctypes.Structure):
    _NUMBERS = "tensor_device current_device create_status gemm_status created calls last_op_a"
    _fields_ = [(name, ctypes.c_int) for name in _NUMBERS.split()] + [
        (name, ctypes.c_ssize_t) for name in ("current_stream", "last_stream")
    ]


@pytest.fixture(scope="module")
def library():
    # Once it is in the process, dlopen finds it by its soname.
    library = ctypes.CDLL(runfiles.Create().Rlocation(os.environ["STAND_IN"]))
    pointer, name = ctypes.c_void_p, b"dlpack_exchange_api"
    unwrap = ctypes.PYFUNCTYPE(pointer, ctypes.py_object, ctypes.c_char_p)
    wrap = ctypes.PYFUNCTYPE(ctypes.py_object, pointer, ctypes.c_char_p, pointer)
    real = unwrap(("PyCapsule_GetPointer", ctypes.pythonapi))(
        torch.Tensor.__dlpack_c_exchange_api__, name
    )
    posing = ctypes.CFUNCTYPE(pointer, pointer)(("PoseAsCuda", library))(real)
    capsule = wrap(("PyCapsule_New", ctypes.pythonapi))(posing, name, None)
    torch.Tensor.__dlpack_c_exchange_api__ = capsule
    return library


@pytest.fixture(autouse=True)
def state(library):
    state = State.in_dll(library, "state")
    ctypes.memset(ctypes.byref(state), 0, ctypes.sizeof(state))
    return state


def random(*shape, **options):
    return Product.random(*shape, "cpu", **{"dtype": torch.float16, **options})


@both_directions
@pytest.mark.parametrize("kernel", [None, "cuinfer"])
@pytest.mark.parametrize("batch", [None, 1, 4])
@pytest.mark.parametrize("shape", [(3, 5, 7), (8, 8, 8), (1, 9, 4), (6, 1, 4), (6, 9, 1)], ids=str)
def test_shapes(state, shape, batch, kernel, trans_b):
    random(*shape, batch=batch, trans_b=trans_b).placed().check(kernel=kernel)
    assert state.calls == 1


@both_directions
def test_padded_rows_are_not_copied(state, monkeypatch, trans_b):
    problem = random(3, 5, 7, batch=2, trans_b=trans_b).placed("odd rows", "padded")
    monkeypatch.delattr("warpkiln.ops._gemm._through_dense_copies")
    problem.check(out_layout="odd rows")
    assert state.last_op_a == trans_b


@both_directions
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("batch", [None, 2])
def test_any_layout(state, batch, layout, trans_b):
    problem = random((2, 3), 5, 7, batch=batch, trans_b=trans_b)
    problem.placed(a=layout).check()
    problem.placed(b=layout).check()
    problem.check(out_layout=layout)
    replace(problem, b=problem.b[:1].expand_as(problem.b)).check()
    assert state.calls == 4


def test_acc():
    problem = random(3, 5, 7, acc=torch.float16)
    truth = problem.truth()
    problem.check()
    problem.assert_result(problem.run(out=problem.acc), truth=truth)


@pytest.mark.parametrize("acc", [None, torch.float16])
@pytest.mark.parametrize("shape", [(0, 5, 7), (3, 0, 7), (3, 5, 0)], ids=str)
def test_empty_sizes_make_no_call(state, shape, acc):
    random(*shape, acc=acc).check()
    assert state.calls == 0


def test_the_callers_stream(state):
    for stream in (0x1230, 0x4560):
        state.current_stream = stream
        random(3, 5, 7).check()
        assert state.last_stream == stream


def test_one_handle_a_device(state):
    for device in (1, 2, 1, 2, 1):
        state.tensor_device = device
        random(3, 5, 7).check()
    assert (state.created, state.calls, state.current_device) == (2, 5, 0)


@pytest.mark.parametrize(
    ("field", "function", "device"),
    [("create_status", "cuinferCreate", 3), ("gemm_status", "cuinferCustomGemm", 4)],
)
def test_a_failing_status_raises_and_does_not_stick(state, field, function, device):
    problem, out = random(3, 5, 7), guarded((3, 5), torch.float16, "cpu")
    state.tensor_device = device
    setattr(state, field, 8)
    with pytest.raises(RuntimeError, match=f"{function} failed with status 8"):
        problem.run(out=out.tensor)
    out.assert_untouched()
    assert state.current_device == 0
    setattr(state, field, 0)
    problem.check()


@pytest.mark.parametrize(
    ("kernel", "error"), [(None, wk.UnsupportedError), ("cuinfer", ValueError)]
)
def test_only_float16(kernel, error):
    with pytest.raises(error, match="a has dtype bfloat16, expected float16"):
        random(3, 5, 7, dtype=torch.bfloat16).run(kernel=kernel)
    with pytest.raises(error, match="out has dtype float32, expected float16"):
        random(3, 5, 7).run(kernel=kernel, out_dtype=torch.float32)


def test_nvidias_runtime_would_fail_here():
    with pytest.raises((RuntimeError, ValueError), match=r"CUDA|GPU|NVIDIA"):
        random(3, 5, 7).run(kernel="simt")


@both_directions
def test_compat_uses_the_library(state, trans_b):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        for function, batch in ((cuinfer_gemm, None), (cuinfer_gemm_batched, 2)):
            problem = random(3, 5, 7, batch=batch, trans_b=trans_b)
            problem.assert_result(function(problem.a, problem.b, trans_b))
    assert state.calls == 2


def test_compat_falls_back_only_if_the_library_gives_no_handle(state):
    problem = random(3, 5, 7, trans_b=False)
    state.tensor_device, state.create_status = 6, 8
    with pytest.warns(RuntimeWarning, match="stands in for cuinfer: cuinferCreate") as caught:
        for _ in range(2):
            problem.assert_result(cuinfer_gemm(problem.a, problem.b))
    assert len(caught) == 1 and state.calls == 0
    state.create_status, state.gemm_status = 0, 8
    with pytest.raises(RuntimeError, match="cuinferCustomGemm failed"):
        cuinfer_gemm(problem.a, problem.b)
