"""The machine code for chips with tensor memory has the intended instructions."""

import functools
import os
import re
from pathlib import Path

import pytest
from runfiles import runfiles

from tests.support.machine_code import by_function, cuobjdump

BUILD_CONFIG = Path(runfiles.Create().Rlocation(os.environ["BUILD_CONFIG"]))
ARCHS = re.findall(r"sm_(?:100|103|110)[af]", BUILD_CONFIG.read_text())
NOT_BUILT = pytest.mark.skip(reason="not built for sm_100f, sm_110a or their like")


def for_each(archs):
    return pytest.mark.parametrize("arch", archs or [pytest.param(None, marks=NOT_BUILT)])


# Our kernels: their source, a part of their mangled name, and their product with its operands.
SHARED, SCALED = r"gdesc\S+ gdesc\S+ tmem\S+ tmem\S+ idesc\S+", r" tmem\S+"
SINGLE, PAIRED = ("halves", "CtaGroupE1"), ("halves", "CtaGroupE2")
PRODUCTS = {
    ("promoting", "Promoting"): rf"UTCQMMA {SHARED} !?UP",
    ("promoting", "PowersOfTwo"): rf"UTCQMMA {SHARED}{SCALED} !?UP",
    ("variants", "ScaledKindE1"): rf"UTCQMMA {SHARED}{SCALED} !?UP",
    ("variants", "ScaledKindE2"): rf"UTCOMMA {SHARED}{SCALED} !?UP",
    ("variants", "ScaledKindE4"): rf"UTCOMMA\.(4X|BLOCK16) {SHARED}{SCALED} !?UP",
    SINGLE: rf"UTCHMMA {SHARED} !?UP",
    PAIRED: rf"UTCHMMA\.2CTA {SHARED} !?UP",
    ("variants", "Widening"): r"UTCHMMA tmem\S+ gdesc",
}
for_each_kernel = pytest.mark.parametrize("kernel", PRODUCTS, ids=lambda kernel: kernel[1])


@functools.cache
def functions(source):
    """Each function's instructions, by architecture and name."""
    (code,) = Path(os.environ["TEST_SRCDIR"]).glob(f"*/**/sm100/_objs/*/{source}.cu.pic.o")
    return {
        (part.split()[0], name.strip()): "\n".join(re.findall(r"\*/ +(.*?) *;", function))
        for part in cuobjdump("--dump-sass", code).split("\narch = ")[1:]
        for name, function in by_function(part).items()
    }


def code_of(arch, source, name):
    (code,) = (text for key, text in functions(source).items() if key[0] == arch and name in key[1])
    return code


def assert_in_order(code, *instructions):
    for instruction in instructions:
        assert instruction in code
        code = code.partition(instruction)[2]


# tcgen05.alloc, relinquish_alloc_permit and dealloc.
ALLOCATE, RELINQUISH, FREE = "FIND_AND_SET", "UVIRTCOUNT.DEALLOC", "UTCATOMSWS.AND"


@for_each(ARCHS)
@pytest.mark.parametrize(
    ("name", "steps"),
    [
        ("One", [f"UTCATOMSWS.{ALLOCATE}", RELINQUISH, "BAR.SYNC"]),
        ("Pair", ["UCGABAR_WAIT", f"UTCATOMSWS.2CTA.{ALLOCATE}", RELINQUISH, "UCGABAR_WAIT"]),
    ],
)
def test_the_owner_takes_each_step_in_order(arch, name, steps):
    code = code_of(arch, "owners", name)
    assert_in_order(code, *steps, "STTM.x16", "FENCE.VIEW.ASYNC.T", "LDTM.x16", steps[-1], FREE)
    assert code.count(FREE) == 1
    assert ("2CTA" in code) == ("UCGABAR" in code) == (name == "Pair")


@for_each(ARCHS)
def test_only_a_count_that_is_no_constant_is_checked_at_run_time(arch):
    for name in ("One", "Checked"):
        before_allocation = code_of(arch, "owners", name).partition(ALLOCATE)[0]
        assert ("BPT.TRAP" in before_allocation) == (name == "Checked")


@for_each(ARCHS)
@for_each_kernel
def test_it_multiplies_into_tensor_memory(arch, kernel):
    code = code_of(arch, *kernel)
    products = re.findall(r"\S*MMA.*", code)
    assert len(products) == 4
    assert all(re.match(PRODUCTS[kernel], product) for product in products), products
    assert all(instruction in code for instruction in ("UTMALDG", "UTCBAR", "LDTM"))
    assert not re.search(r"\b(LDL|STL)\b", code), "it spills"


@for_each(ARCHS)
@for_each_kernel
def test_a_step_along_a_row_leaves_the_descriptors_high_word_alone(arch, kernel):
    # With 64-bit additions here, two runs of ptxas give different bytes.
    uses = re.findall(r".*\b0x40004040\b.*", code_of(arch, *kernel))
    assert uses
    assert not [use for use in uses if "ADD" in use]


@for_each(ARCHS)
@for_each_kernel
def test_it_allocates_between_its_neighbours_in_the_stream(arch, kernel):
    code = code_of(arch, *kernel)
    barrier = "UCGABAR_WAIT" if kernel == PAIRED else "BAR.SYNC"
    assert_in_order(code, "ACQBULK", ALLOCATE, RELINQUISH, barrier, "PREEXIT", FREE)
    # It loads constant weights early. The emulator checks that it loads nothing else.
    loads_early = bool(re.search(r"\bLDG|UTMALDG", code.partition("ACQBULK")[0]))
    assert loads_early == (kernel == SINGLE)
    assert not re.search(r"LDG\S*\.CONSTANT", code)


@for_each(ARCHS)
@pytest.mark.parametrize(
    ("source", "name", "copies"),
    [
        ("promoting", "PowersOfTwo", 2),
        ("variants", "ScaledKindE1", 3),
        ("variants", "ScaledKindE2", 6),
        ("variants", "ScaledKindE4", 8),
    ],
)
def test_scales_are_fenced_and_copied_to_tensor_memory(arch, source, name, copies):
    code = code_of(arch, source, name)
    assert_in_order(code, "STS.128", "FENCE.VIEW.ASYNC.S", "SYNCS.ARRIVE")
    assert code.count("UTCCP.T.S.4x32dp128bit") == copies


@for_each(ARCHS)
def test_weights_are_widened_by_conversion_instructions(arch):
    code = code_of(arch, "variants", "Widening")
    assert all(f"F2FP.F16.{format}.UNPACK_B" in code for format in ("E2M1", "E4M3", "E5M2"))
    assert_in_order(code, "STTM.x16", "FENCE.VIEW.ASYNC.T", "SYNCS.ARRIVE")


@for_each(ARCHS)
def test_the_pair_multicasts_and_stores_by_tma(arch):
    code = code_of(arch, *PAIRED)
    assert f"UTCATOMSWS.2CTA.{ALLOCATE}" in code
    assert set(re.findall(r"UTMALDG\S*", code)) == {"UTMALDG.3D.2CTA", "UTMALDG.3D.MULTICAST.2CTA"}
    assert set(re.findall(r"UTCBAR\S*", code)) == {"UTCBAR.2CTA.MULTICAST"}
    # The emulator has no memory proxies, so only this sees the fence.
    assert_in_order(code.partition("LDTM")[2], "STS", "FENCE.VIEW.ASYNC.S", "UTMASTG.3D")


@for_each([arch for arch in ARCHS if arch.startswith("sm_10")])
def test_the_collective_runs_on_pairs(arch):
    code = code_of(arch, "collective", "CollectiveKernel")
    assert set(re.findall(r"\S*MMA\S*", code)) == {"UTCQMMA.2CTA"}
    assert all(instruction in code for instruction in ("UTMALDG.3D.2CTA", "UTMASTG", "USETMAXREG"))
    assert not re.search(r"\b(LDL|STL)\b", code), "it spills"
    assert not re.search(r"\bLDG|UTMALDG", code.partition("ACQBULK")[0])
    assert "PREEXIT" not in code
