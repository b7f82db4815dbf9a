"""The device libraries against Triton's compiler, and gfx1250's copies in the model."""

import ctypes

import pytest
import torch

from tests.amd.gpus import DEVICES, TRITON, array, only_on, places, probes

pytestmark = only_on("gfx1250")
WORDS = torch.arange(1, 1025, dtype=torch.int32) * 0x10101


def run(name, size=0, waits=True, chip="gfx1250"):
    out = torch.full_like(WORDS, 7)
    pointers = (ctypes.c_void_p(tensor.data_ptr()) for tensor in (WORDS, out))
    probes().RunProbe.restype = ctypes.c_char_p
    if error := probes().RunProbe(name.encode(), DEVICES.index(chip), *pointers, size, waits):
        raise RuntimeError(error.decode())
    return out


@pytest.mark.parametrize("name", TRITON["layouts"])
def test_layouts_are_tritons(name):
    ours = (ctypes.c_int * 2**17)()
    for part, layout in TRITON["layouts"][name].items():
        if part.endswith("scales") and "waves" in name:
            # Triton gives a wave's second part to its upper 16 lanes. We give each part a register.
            value, thread = layout["value"], layout["thread"]
            layout = {"value": [*value, thread[4]], "thread": [*thread[:4], [0, 0], *thread[5:]]}
        count = probes().ListLayout(name.encode(), part.encode(), ours)
        assert ours[:count] == places(layout), part


@pytest.mark.parametrize("index", range(len(TRITON["descriptors"])))
def test_tensor_descriptors_are_tritons(index):
    theirs, ours = TRITON["descriptors"][index], (ctypes.c_uint32 * 12)()
    barrier = -1 if theirs["barrier"] is None else theirs["barrier"]
    probes().DescribeBox(index, array(ctypes.c_int64, theirs["window"]), barrier, ours)
    assert ours[:] == theirs["words"]


def test_barrier_and_buffer_encodings_are_tritons():
    ours = (ctypes.c_int64 * 3)()
    probes().ListConstants(ours)
    assert ours[:] == [TRITON[name] for name in ("barrier_of_5", "phase_mask", "buffer_flags")]


@pytest.mark.parametrize("waits", [True, False])
def test_async_copies_land_in_order_and_only_when_waited_for(waits):
    out = run("reverse", waits=waits)
    assert torch.equal(out[:256], WORDS[:256].view(64, 4).flip(0).flatten())
    assert (out[256:320] == (WORDS[256:320].flip(0) if waits else -1)).all()


def test_barriers_order_a_producer_and_a_consumer():
    expected = WORDS[:192].clone()
    expected[:96].view(6, 16)[:, 11:] = 0
    assert torch.equal(run("relay", size=11)[:192], expected)


def test_a_consumer_that_does_not_wait_is_caught():
    try:
        assert not (run("relay", size=16, waits=False)[:192] == WORDS[:192]).any()
    except RuntimeError as error:
        assert "waits at an LDS barrier for ever" in str(error)


def test_a_buffer_loads_zeros_and_drops_stores_out_of_bounds():
    expected = torch.full_like(WORDS, 7).view(4, 256)
    expected[:, :4], expected[:, 4:8] = WORDS[:4], 0
    assert torch.equal(run("bounded", size=16), expected.flatten())


def test_a_kernel_refuses_a_chip_that_its_library_does_not_suit():
    with pytest.raises(RuntimeError, match="no kernel for a gfx950 GPU"):
        run("reverse", chip="gfx950")
