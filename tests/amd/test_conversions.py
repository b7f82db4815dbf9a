"""FP8 and FP4 conversions give the same bits on every chip, by an instruction or in software."""

import ctypes
from collections.abc import Callable

import pytest
import torch

from tests.amd.gpus import DEVICES, E2M1, only_on, probes
from tests.support.mx import FORMATS, pack_nibbles
from tests.support.tensors import assert_same_bits

FP8 = {"e4m3": torch.float8_e4m3fn, "e5m2": torch.float8_e5m2}
NO_CLAMP, RAW_NAN, NO_E2M1_CLAMP = 8, 9, 10  # As BUILD.bazel plants them.


def convert(
    chip: str, encodes: bool, format: str, values: torch.Tensor, codes: torch.Tensor
) -> None:
    pointers = (ctypes.c_void_p(tensor.data_ptr()) for tensor in (values, codes))
    probes().Convert(DEVICES.index(chip), encodes, format.encode(), *pointers, len(values))


def awkward_floats() -> torch.Tensor:
    """Every bfloat16, which holds each code and each tie, with its neighbours in float32."""
    bits = (torch.arange(2**16)[:, None] << 16) + torch.tensor([-1, 0, 1])
    order = torch.randperm(bits.numel(), generator=torch.Generator().manual_seed(0))
    return bits.flatten()[order].int().view(torch.float32)


def nearest_codes(x: torch.Tensor, format: str) -> torch.Tensor:
    if format in FP8:
        largest = torch.finfo(FP8[format]).max
        codes = x.clamp(-largest, largest).to(FP8[format]).view(torch.uint8)
        return codes.masked_fill(x.isnan(), 0x7F)
    even_first = torch.tensor([0, 2, 4, 6, 1, 3, 5, 7])  # argmin takes the first of a tie.
    distances = (
        x.abs().nan_to_num(6).clamp(max=6).double()[:, None] - torch.tensor(E2M1)[even_first]
    )
    return pack_nibbles(even_first[distances.abs().argmin(1)] + 8 * x.signbit())


def check_encoding(chip: str, format: str) -> None:
    x = awkward_floats()
    expected = nearest_codes(x, format)
    codes = torch.empty_like(expected)
    convert(chip, True, format, x, codes)
    assert_same_bits(codes, expected)


def check_decoding(chip: str, format: str) -> None:
    codes = torch.arange(2**16).short().view(torch.uint8)  # Every pair of bytes.
    if format == "e2m1":
        expected = torch.tensor(E2M1)[torch.stack([codes % 16, codes // 16], 1).flatten().long()]
    else:
        expected = codes.view(FP8[format]).float()
        # A NaN has the bits of a float16: 0x7fff for e4m3, and for e5m2 its own, made quiet.
        own = codes.int() >> 7 << 31 | 0x7FC00000 | (codes.int() & 3) << 21
        nan = 0x7FFFE000 if format == "e4m3" else own
        expected = torch.where(expected.isnan(), nan, expected.view(torch.int32)).view(
            torch.float32
        )
    values = torch.empty_like(expected)
    convert(chip, False, format, values, codes)
    assert_same_bits(values, expected)


@pytest.mark.parametrize("format", FORMATS)
def test_encoding_rounds_to_even_and_saturates(chip: str, format: str) -> None:
    check_encoding(chip, format)


@pytest.mark.parametrize("format", FORMATS)
def test_every_code_is_decoded(chip: str, format: str) -> None:
    check_decoding(chip, format)


@only_on("gfx1250")
@pytest.mark.parametrize(
    ("bug", "check", "format"),
    [
        (NO_CLAMP, check_encoding, "e4m3"),
        (NO_CLAMP, check_encoding, "e5m2"),
        (RAW_NAN, check_decoding, "e4m3"),
        (NO_E2M1_CLAMP, check_encoding, "e2m1"),
    ],
)
def test_a_planted_bug_is_caught(
    chip: str, planted: ctypes.c_int, bug: int, check: Callable[[str, str], None], format: str
) -> None:
    check(chip, format)
    planted.value = bug
    with pytest.raises(AssertionError, match="elements differ"):
        check(chip, format)
