"""The assembly that ships: the intended instructions are there, and no kernel needs scratch."""

import os
import re
from pathlib import Path

import pytest
from runfiles import runfiles

PATHS = os.environ.get("ASSEMBLY", "").split()

# What each kernel of a source has: for gfx942, gfx950 and gfx1250.
SCALED = [None, "v_mfma_scale_f32_16x16x128_f8f6f4", "v_wmma_scale_f32_16x16x128_f8f6f4"]
HALVES = ["v_mfma_f32_16x16x16_", "v_mfma_f32_16x16x32_", "v_wmma_f32_16x16x32_"]
MULTIPLIES = {
    "fp8_gemm/amd/_objs/amd/tile.cu": ["v_mfma_f32_16x16x32_fp8_fp8", *SCALED[1:]],
    "gemm/amd/_objs/amd/tile.cu": [name + "b?f16" for name in HALVES],
    "mx_gemm/amd/_objs/decoding/decoding.cu": [name + "bf16" for name in HALVES],
    "mx_gemm/amd/_objs/scaled/scaled.cu": SCALED,
}
COPIES = [["global_load_dwordx4", "ds_write_b128"]] * 2 + [
    ["tensor_load_to_lds", "s_wait_tensorcnt 0x2", "s_wait_tensorcnt 0x0"]
]
CHIPS = ["gfx942", "gfx950", "gfx1250"]


def read(path):
    return Path(runfiles.Create().Rlocation(path)).read_text()


def kernels(source, chip):
    """Each kernel's instructions, by its mangled name."""
    if not any(path.endswith(f".{chip}.s") for path in PATHS):
        pytest.skip(f"not built for {chip}")
    (path,) = (path for path in PATHS if path.endswith(f"/{source}.{chip}.s"))
    found = dict(re.findall(r"^(_Z\w+):(.*?)^\.Lfunc_end", read(path), re.M | re.S))
    assert found
    return found


@pytest.mark.parametrize("path", PATHS, ids=lambda path: path.partition("/")[2])
def test_no_scratch_memory(path):
    text = read(path)
    for key in ("private_segment_fixed_size", "vgpr_spill_count"):
        assert set(re.findall(rf"\.{key}: +(\d+)", text)) == {"0"}, key
    assert not re.search(r"^\s+(scratch_|s_swappc|s_swap_pc)", text, re.M)


@pytest.mark.parametrize(
    ("source", "index"), [(s, i) for s, names in MULTIPLIES.items() for i in range(3) if names[i]]
)
def test_products_use_the_intended_instructions(source, index):
    for name, text in kernels(source, CHIPS[index]).items():
        for instruction in [MULTIPLIES[source][index], *COPIES[index]]:
            assert re.search(rf"^\s+{instruction}\b", text, re.M), (name, instruction)


@pytest.mark.parametrize(
    ("chip", "a", "b"),
    [
        ("gfx950", ["", "cbsz:1", "cbsz:4"], ["", "blgp:1", "blgp:4"]),
        (
            "gfx1250",
            ["", "matrix_a_fmt:MATRIX_FMT_BF8", "matrix_a_fmt:MATRIX_FMT_FP4"],
            ["", "matrix_b_fmt:MATRIX_FMT_BF8", "matrix_b_fmt:MATRIX_FMT_FP4"],
        ),
    ],
)
def test_each_format_pair_has_a_kernel_that_names_it(chip, a, b):
    pairs = set()
    for text in kernels("mx_gemm/amd/_objs/scaled/scaled.cu", chip).values():
        lines = re.findall(r"v_\w+_scale_f32.*", text)
        (pair,) = {" ".join(re.findall(r"(?:cbsz|blgp|matrix_._fmt):\w+", line)) for line in lines}
        pairs.add(pair)
    assert pairs == {f"{x} {y}".strip() for x in a for y in b}


def test_four_parts_take_their_scales_from_each_pair_of_half_waves() -> None:
    for name, text in kernels("mx_gemm/amd/_objs/scaled/scaled.cu", "gfx1250").items():
        lines = re.findall(r"v_wmma_scale_f32.*", text)
        halves = sorted(
            "".join(re.findall(r"matrix_(.)_scale:MATRIX_SCALE_ROW1", x)) for x in lines
        )
        assert halves == (["", "a", "ab", "b"] if "Li64E" in name else [""]), name


# What some kernel of a source has: for gfx942, gfx950 and gfx1250.
TO_E4M3, TO_E5M2 = ["v_cvt_pk_fp8_f32"] * 3, ["v_cvt_pk_bf8_f32"] * 3
TO_E2M1 = [None, "v_cvt_scalef32_pk_fp4_f32", "v_cvt_scalef32_pk8_fp4_f32"]
FROM_E4M3 = [None, "v_cvt_scalef32_pk_f16_fp8", "v_cvt_pk_f16_fp8"]
FROM_E2M1 = [None, "v_cvt_scalef32_pk_f32_fp4", "v_cvt_scale_pk8_f32_fp4"]
CONVERSIONS = {
    "quantize_fp8.cu": [TO_E4M3],
    "dequantize_fp8.cu": [FROM_E4M3],
    "mx_kernels.cu": [TO_E4M3, TO_E5M2, TO_E2M1, FROM_E4M3, FROM_E2M1],
    "decoding.cu": [FROM_E4M3, FROM_E2M1],
}


@pytest.mark.parametrize(
    ("source", "chip", "instruction"),
    [
        (source, chip, instruction)
        for source, kinds in CONVERSIONS.items()
        for kind in kinds
        for chip, instruction in zip(CHIPS, kind, strict=True)
        if instruction
    ],
)
def test_conversions_use_the_chips_instructions(source: str, chip: str, instruction: str) -> None:
    text = "".join(kernels(source, chip).values())
    assert re.search(rf"^\s+{instruction}(_e32|_e64)?\b", text, re.M)


@pytest.mark.parametrize("source", ["mx_kernels.cu", "decoding.cu"])
def test_fp4_is_decoded_under_a_constant_scale(source: str) -> None:
    """Half a wave would read a vector register of the other half, which may not be active."""
    text = "".join(kernels(source, "gfx1250").values())
    scales = re.findall(r"v_cvt_scale_pk8_f32_fp4 .*, (\w+)", text)
    assert scales and not [scale for scale in scales if scale.startswith("v")]


def test_the_librarys_instructions():
    text = "".join(kernels("probes.cu", "gfx1250").values())
    for instruction in [
        *(f"global_load_async_to_lds_b{bits}" for bits in (32, 64, 128)),
        "s_wait_asynccnt 0x2",
        "ds_atomic_barrier_arrive_rtn_b64",
        "ds_atomic_async_barrier_arrive_b64",
        *(f"buffer_load_{kind}" for kind in ("u8", "u16", "b32", "b64", "b128")),
        *(f"buffer_store_b{bits}" for bits in (8, 16, 32, 64, 128)),
        "tensor_store_from_lds",
        *(f"v_wmma_f32_16x16x128_{a}_{b}" for a in ("fp8", "bf8") for b in ("fp8", "bf8")),
        "v_wmma_i32_16x16x64_iu8",
        "v_wmma_f32_16x16x4_f32",
    ]:
        assert re.search(rf"^\s+{instruction}\b", text, re.M), instruction
