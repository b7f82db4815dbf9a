"""The machine code has the intended instructions, which no result could show."""

import re

import pytest

import warpkiln as wk
from tests.support.machine_code import by_function, cuobjdump
from tests.support.mx import NARROW
from warpkiln import _C

pytestmark = pytest.mark.skipif("sm_90a" not in _C.ARCHS, reason="not built for sm_90a")


@pytest.fixture(scope="module")
def code():
    """Each kernel's instructions, by its mangled name."""
    found = by_function(cuobjdump("--dump-sass", "--gpu-architecture", "sm_90a", _C.__file__))
    assert found
    return found


def matches(pattern, text, flags=0):
    """A check of every match would pass if a change of the listing left none."""
    found = re.findall(pattern, text, flags)
    assert found, f"nothing matches {pattern}"
    return found


def kernels_of(code, op, family):
    space = {"fp8_gemm": "3fp8", "gemm": "6halves"}[op]
    found = {n: text for n, text in code.items() if f"{family.title()}Kernel" in n and space in n}
    assert len(found) == sum(f"_{family}_" in name for name in wk.kernels(op)) > 0
    return found.items()


@pytest.mark.parametrize("family", ["tile", "stream"])
def test_fp8_gemm_runs_on_tma_and_wgmma(code, family):
    for name, text in kernels_of(code, "fp8_gemm", family):
        assert "UTMALDG" in text, name
        assert ("UTMASTG" if family == "tile" else "STAS") in text, name
        products = re.findall(r"QGMMA\.64x\d+x32\.F32\.E4M3\.E4M3[^;]*", text)
        # When ptxas serialises wgmma, it marks each one for a wait, not every fourth.
        assert len(products) == 4 * sum("gsb0" in product for product in products) > 0, name


@pytest.mark.parametrize("family", ["tile", "stream"])
def test_fp8_gemm_main_loops_do_not_spill(code, family):
    for name, text in kernels_of(code, "fp8_gemm", family):
        loop = text[text.index("QGMMA") : text.rindex("QGMMA")]
        assert not re.search(r"\b(LDL|STL)\b", loop), name


def test_fp8_tiles_add_across_register_banks(code):
    """A sum in the bank of its product makes each FFMA a sixth slower. Banks alternate."""
    for name, text in kernels_of(code, "fp8_gemm", "tile"):
        if "WholeSumLoop" in name:  # It adds nothing between its products.
            continue
        loop = text[text.index("QGMMA") : text.rindex("QGMMA")]
        # A scale that is not reused is a third read, and then two must share a bank anyway.
        fused = matches(r"FFMA R\d+, R(\d+)(\.reuse)?, R(\d+)(\.reuse)?, R(\d+)", loop)
        pairs = [
            (y if x_reused else x, total)
            for x, x_reused, y, y_reused, total in fused
            if x_reused or y_reused
        ]
        assert pairs or "Lb0ELb1E" in name, (
            name
        )  # With row scales, each sum has a scale of its own.
        clashes = sum(int(product) % 2 == int(total) % 2 for product, total in pairs)
        assert clashes <= len(pairs) / 8, name


def test_mx_gemm_feeds_wgmma_from_registers(code):
    found = {name: text for name, text in code.items() if "2mx12HopperKernel" in name}
    variants = sum("sm90" in name for name in wk.kernels("mx_gemm")) - len(NARROW)
    assert len(found) == 4 * variants > 0  # Each MX format, and NVFP4.
    for name, text in found.items():
        assert "UTMALDG" in text, name
        products = matches(r"HGMMA\S* R\d+, (\w+)", text)
        assert {operand[0] for operand in products} == {"R"}, name
        # When ptxas serialises wgmma, it leaves no wait that lets one product stay in flight.
        assert "DEPBAR.LE gsb0, 0x1" in text, name
        # Wide loads, and no weights stored to shared or local memory, between two products.
        for between in matches(r"HGMMA(.*?)(?=HGMMA|gsb0, 0x0)", text, re.DOTALL):
            assert not re.search(r"\b(LDS\.U8|STS|LDL|STL)\b", between), name


def test_narrow_mx_kernels_copy_asynchronously_and_do_not_spill(code):
    found = {name: text for name, text in code.items() if "NarrowKernel" in name}
    assert found
    for name, text in found.items():
        assert "LDGSTS" in text and "HMMA" in text, name
        assert not re.search(r"\b(LDL|STL)\b", text), name


def test_every_kernel_waits_for_the_one_before(code):
    for name, text in code.items():
        assert "ACQBULK" in text, name
        # A load marked constant may have been moved above the wait.
        assert not re.search(r"LDG\S*\.CONSTANT", text), name
