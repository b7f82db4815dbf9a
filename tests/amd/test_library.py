"""The device libraries against Triton's compiler, and gfx1250's copies in the model."""

import ctypes

import pytest
import torch

from tests.amd.gpus import DEVICES, TRITON, array, only_on, places, probes

pytestmark = only_on("gfx1250")
WORDS = torch.arange(1, 1281, dtype=torch.int32) * 0x10101
# Each format's dtype, the depth of its instruction, and the range of its test values.
OPERANDS = {
    "e4m3": (torch.float8_e4m3fn, 128, -8, 8),
    "e5m2": (torch.float8_e5m2, 128, -8, 8),
    "int8": (torch.int8, 64, -128, 127),
    "uint8": (torch.uint8, 64, 0, 255),
    "float32": (torch.float32, 4, -1000, 1000),
}


def run(name, size=0, waits=True, chip="gfx1250", given=WORDS):
    out = torch.full_like(given, 7)
    pointers = (ctypes.c_void_p(tensor.data_ptr()) for tensor in (given, out))
    probes().RunProbe.restype = ctypes.c_char_p
    if error := probes().RunProbe(name.encode(), DEVICES.index(chip), *pointers, size, waits):
        raise RuntimeError(error.decode())
    return out


@pytest.mark.parametrize("name", TRITON["layouts"])
def test_layouts_are_tritons(name):
    ours = (ctypes.c_int * 2**17)()
    for part, layout in TRITON["layouts"][name].items():
        count = probes().ListLayout(name.encode(), part.encode(), ours)
        assert ours[:count] == places(layout), part


@pytest.mark.parametrize("kind", ["words", "store"])
@pytest.mark.parametrize("index", range(len(TRITON["descriptors"])))
def test_tensor_descriptors_are_tritons(index, kind):
    theirs, ours = TRITON["descriptors"][index], (ctypes.c_uint32 * 12)()
    barrier = -1 if theirs["barrier"] is None else theirs["barrier"]
    probes().DescribeBox(
        index, kind == "store", array(ctypes.c_int64, theirs["window"]), barrier, ours
    )
    assert ours[:] == theirs[kind]


def test_barrier_and_buffer_encodings_are_tritons():
    ours = (ctypes.c_int64 * 3)()
    probes().ListConstants(ours)
    assert ours[:] == [TRITON[name] for name in ("barrier_of_5", "phase_mask", "buffer_flags")]


@pytest.mark.parametrize("waits", [True, False])
def test_async_copies_land_in_order_and_only_when_waited_for(waits):
    out = run("reverse", waits=waits)
    assert torch.equal(out[:256], WORDS[:256].view(64, 4).flip(0).flatten())
    assert (out[256:320] == (WORDS[256:320].flip(0) if waits else -1)).all()
    assert (out[320:448].view(64, 2) == (WORDS[320:448].view(64, 2).flip(0) if waits else -1)).all()


def test_barriers_order_a_producer_and_a_consumer():
    expected = WORDS[:192].clone()
    expected[:96].view(6, 16)[:, 11:] = 0
    assert torch.equal(run("relay", size=11)[:192], expected)


def test_a_consumer_that_does_not_wait_is_caught():
    try:
        assert not (run("relay", size=16, waits=False)[:192] == WORDS[:192]).any()
    except RuntimeError as error:
        assert "waits at an LDS barrier for ever" in str(error)


def scattered(size: int) -> torch.Tensor:
    expected = torch.full_like(WORDS, 7)
    expected[:256].view(2, 4, 32)[:, :3, : min(size, 16)] = WORDS[:128].view(2, 4, 16)[:, :3, :size]
    return expected


@pytest.mark.parametrize("size", [0, 11, 16, 30])
def test_a_tensor_store_writes_neither_padding_nor_beyond_its_window(size: int) -> None:
    assert torch.equal(run("scatter", size), scattered(size))


def test_a_box_that_is_overwritten_before_its_store_has_landed_is_caught() -> None:
    out = run("scatter", 16, waits=False)
    assert (out != scattered(16))[:128].view(4, 32)[:3, :16].all()
    assert torch.equal(out[128:], scattered(16)[128:])


def check_product(
    name: str, formats: list[str], rows: int, cols: int, scaled: bool = False
) -> None:
    """The values and scales are such that float32 holds every sum exactly."""
    generator = torch.Generator().manual_seed(0)
    given = torch.zeros(2, 128, 256, dtype=torch.uint8)
    scales = torch.randint(125, 130, (2, 128, 8), generator=generator).byte()
    operands = []
    for side, format in enumerate(formats):
        dtype, depth, low, high = OPERANDS[format]
        values = torch.randint(low, high + 1, (128, 2 * depth), generator=generator).to(dtype)
        given[side, :, : values[0].nbytes] = values.view(torch.uint8)
        factors = (scales[side].double() - 127).exp2().repeat_interleave(32, 1) if scaled else 1
        operands.append(values.double() * factors)
    words = torch.cat([given.flatten(), scales.flatten()]).view(torch.int32)
    sums = run(name, given=words)[: 128 * 128].view(torch.int32 if "int" in name else torch.float32)
    expected = operands[0][:rows] @ operands[1][:cols].T
    assert torch.equal(sums.view(128, 128)[:rows, :cols].double(), expected)


@pytest.mark.parametrize(
    "name",
    [
        *(f"{a} by {b}" for a in ("e4m3", "e5m2") for b in ("e4m3", "e5m2")),
        *("int8 by uint8", "uint8 by int8", "float32 by float32"),
    ],
)
def test_unscaled_products(name: str) -> None:
    check_product(name, name.split(" by "), 32, 32)


@pytest.mark.parametrize(("rows", "cols"), [(128, 48), (48, 128)])
def test_scales_of_several_tiles_a_wave(rows: int, cols: int) -> None:
    """An even number of parts along one side, and an odd number along the other."""
    check_product(f"{rows} x {cols}", ["e4m3", "e5m2"], rows, cols, scaled=True)


def test_a_buffer_loads_zeros_and_drops_stores_out_of_bounds():
    expected = torch.full_like(WORDS, 7).view(5, 256)
    expected[:, :4], expected[:, 4:8] = WORDS[:4], 0
    assert torch.equal(run("bounded", size=16), expected.flatten())


def test_a_kernel_refuses_a_chip_that_its_library_does_not_suit():
    with pytest.raises(RuntimeError, match="no kernel for a gfx950 GPU"):
        run("reverse", chip="gfx950")
