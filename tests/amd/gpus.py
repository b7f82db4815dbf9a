"""A pytest plugin that puts CPU tensors on a modelled AMD GPU, once for each that is built.

The package then takes its usual way for ROCm tensors: the binding, the planner, the HIP runtime.
Only that runtime is a stand-in. `warpkiln.reference` is plain torch, and stays on the CPU.
"""

import contextlib
import ctypes
import functools
import json
import os
from collections.abc import Iterator
from pathlib import Path

import pytest
import torch
from runfiles import runfiles

from warpkiln import _C

DEVICES = ["gfx942", "gfx950", "gfx1250", "gfx90a"]  # As the stand-in numbers them.
CHIPS = [chip for chip in DEVICES if chip in _C.ARCHS.split(",")]
TRITON = json.loads(Path(__file__).with_name("triton.json").read_text())

E2M1 = [sign * value for sign in (1.0, -1.0) for value in (0, 0.5, 1, 1.5, 2, 3, 4, 6)]


def files(variable):
    return [runfiles.Create().Rlocation(path) for path in os.environ[variable].split()]


def places(layout):
    """The row and column of each value of each thread, from Triton's bases."""
    found = [(0, 0)]
    for row, column in layout["value"] + layout["thread"]:
        found += [(r ^ row, c ^ column) for r, c in found]
    return [number for place in found for number in place]


def array(kind, values):
    return (kind * len(values))(*values)


def _every_code(dtype):
    return torch.arange(256).to(torch.uint8).view(dtype).float().tolist()


def _teach_instructions(hip):
    for name, parts in TRITON["layouts"].items():
        for part, layout in parts.items():
            flat = array(ctypes.c_int, places(layout))
            hip.ModelSetLayout(name.encode(), part.encode(), flat, len(flat) // 2)
    codes = {"e4m3": _every_code(torch.float8_e4m3fn), "e5m2": _every_code(torch.float8_e5m2)}
    formats = [("mfma_f32_16x16x32_fp8_fp8", -1, _every_code(torch.float8_e4m3fnuz))]
    for name, numbers in TRITON["formats"].items():
        formats += [(name, number, codes.get(format, E2M1)) for format, number in numbers.items()]
    for name, pair in TRITON["unscaled"].items():
        formats += [(name, i, codes[f]) for i, f in enumerate(pair.split(" by ")) if f in codes]
    for name, number, values in formats:
        hip.ModelSetFormat(name.encode(), number, array(ctypes.c_float, values), len(values))


def _teach_conversions(hip: ctypes.CDLL) -> None:
    """In the order of codes.h."""
    names = ["e4m3fn", "e5m2", "e4m3fnuz", "e5m2fnuz"]
    tables = [_every_code(getattr(torch, f"float8_{name}")) for name in names]
    for number, values in enumerate([*tables, E2M1]):
        hip.ModelSetCodes(number, array(ctypes.c_float, values), len(values))


def _wrap_exchange(hip):
    """The binding reads this table once, at its first call."""
    api, name = ctypes.pythonapi, b"dlpack_exchange_api"
    api.PyCapsule_GetPointer.restype = hip.ModelWrapExchange.restype = ctypes.c_void_p
    api.PyCapsule_New.restype = ctypes.py_object
    table = api.PyCapsule_GetPointer(ctypes.py_object(torch.Tensor.__dlpack_c_exchange_api__), name)
    wrapped = ctypes.c_void_p(hip.ModelWrapExchange(ctypes.c_void_p(table)))
    hip.capsule_name = name  # A capsule does not own it.
    torch.Tensor.__dlpack_c_exchange_api__ = api.PyCapsule_New(wrapped, name, None)


def _new_empty(like, shape, dtype=None):
    """Aligned as a GPU's allocator would, and full of NaNs."""
    view = torch.empty(shape, dtype=dtype or like.dtype, device="meta")
    buffer = torch.full((view.nbytes + 256,), 255, dtype=torch.uint8)
    return buffer[-buffer.data_ptr() % 256 :][: view.nbytes].view(view.dtype).view(view.shape)


def add_kernels(hip, paths):
    for path in paths:
        for chip in path.split(".")[-2].split("+"):
            if hip.ModelAddKernels(chip.encode(), path.encode()):
                raise OSError(hip.hipGetErrorString(1).decode())


@functools.cache
def stand_in(path=None):
    torch.set_num_threads(1)  # The tensors are small, and idle threads would spin.
    hip = ctypes.CDLL(path or files("HIP")[0], ctypes.RTLD_GLOBAL)
    hip.hipGetErrorString.restype = ctypes.c_char_p
    _teach_instructions(hip)
    _teach_conversions(hip)
    _wrap_exchange(hip)
    add_kernels(hip, files("KERNELS"))
    return hip


@functools.cache
def probes() -> ctypes.CDLL:
    return ctypes.CDLL(files("PROBES")[0])


def place_tensors(chip):
    stand_in().ModelPlaceTensors(DEVICES.index(chip))


def facts_of(chip):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.version, "hip", "7.1")
        return _C.device_facts(DEVICES.index(chip))


@contextlib.contextmanager
def recording():
    """The (op, kernel) of each launch in the block."""
    launches = []
    _C.start_recording_kernels()
    try:
        yield launches
    finally:
        launches += _C.stop_recording_kernels()


@pytest.fixture(autouse=True, params=CHIPS)
def chip(request, monkeypatch):
    monkeypatch.setattr(torch.Tensor, "new_empty", _new_empty)
    place_tensors(request.param)
    return request.param


@pytest.fixture
def planted() -> Iterator[ctypes.c_int]:
    """Switches on, by its number, one of the bugs that BUILD.bazel plants for gfx1250."""
    add_kernels(stand_in(), files("MUTANT") + files("MUTANT_CONVERSIONS"))
    switch = ctypes.c_int.in_dll(stand_in(), "model_planted_bug")
    yield switch
    switch.value = 0
    add_kernels(stand_in(), files("KERNELS"))


def only_on(*chips):
    return pytest.mark.parametrize("chip", [c for c in chips if c in CHIPS], indirect=True)
