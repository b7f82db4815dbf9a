"""What the manual says of each GPU is true of this build, and `warpkiln info` says the same."""

import re
from pathlib import Path

import pytest

import warpkiln as wk
from tests.support.devices import H100
from warpkiln import _C
from warpkiln._check.descriptions import OPS
from warpkiln._cli import main

# How the names of the variants begin that use the instructions which the manual names.
PREFIXES = {
    "wgmma": ("sm90_",),
    "tcgen05": ("sm100_",),
    "mma.sync": ("sm80_", "sm89_", "sm120_"),
    "MFMA": ("amd_",),
    "WMMA": ("amd_",),
    "cuinfer": ("cuinfer",),
}
PRODUCTS = ["fp8_gemm", "fp8_grouped_gemm", "mx_gemm", "gemm"]
ARCHS = _C.ARCHS.split(",")
CHIPS = [re.sub(r"^(sm_\d+)[af]$", r"\1", arch) for arch in ARCHS]


def claims():
    """The manual's (kernels, evidence) for each (chip, op)."""
    page = (Path(__file__).parents[2] / "docs/hardware.md").read_text()
    found = {}
    for chips, ops, *claim in re.findall(r"^\| (.+) \| (`.+`) \| (.+) \| (.+) \|$", page, re.M):
        for key in ((chip, op) for chip in chips.split(", ") for op in re.findall(r"\w+", ops)):
            assert key not in found, f"two rows have {key}"
            found[key] = tuple(claim)
    return found


CLAIMS = claims()


def prefixes(chip, op):
    return next(names for word, names in PREFIXES.items() if word in CLAIMS[chip, op][0])


@pytest.mark.parametrize("chip", CHIPS)
def test_a_chip_of_this_build_has_a_claim_for_every_op(chip):
    assert sorted(op for of, op in CLAIMS if of == chip) == sorted(wk.reference.__all__)


@pytest.mark.parametrize("op", PRODUCTS)
@pytest.mark.parametrize("arch", [a for a in ARCHS if not re.fullmatch(r"sm_(90|1\d\d)", a)])
def test_the_build_holds_the_kernels_that_are_claimed(arch, op):
    """From Hopper on, an architecture without a suffix has none of its chip's own instructions."""
    chip = CHIPS[ARCHS.index(arch)]
    assert [name for name in wk.kernels(op) if name.startswith(prefixes(chip, op))]


@pytest.mark.parametrize("op", PRODUCTS)
def test_no_blackwell_kernel_goes_unclaimed(op):
    is_built = any(name.startswith("sm100_") for name in wk.kernels(op))
    assert "tcgen05" in CLAIMS["sm_100", op][0] or not is_built


@pytest.mark.skipif("sm_90a" not in ARCHS, reason="the build has no kernels for Hopper")
@pytest.mark.parametrize("op", PRODUCTS)
def test_what_ran_on_an_h100_is_among_the_plans_that_check_runs_there(op):
    examples = map(OPS[op].example, range(len(OPS[op].examples)))
    served = {variant for call in examples for variant in OPS[op].schedules(call, H100)}
    chips = [chip for (chip, of), claim in CLAIMS.items() if of == op and "H100" in claim[1]]
    assert chips
    for chip in chips:
        assert [name for name in served if name.startswith(prefixes(chip, op))], chip


def test_only_hopper_is_said_to_have_run():
    for (chip, op), (_, evidence) in CLAIMS.items():
        if chip != "sm_90":
            assert re.search("compiled only|never on hardware", evidence), (chip, op)
        if "same source" in evidence:
            assert CLAIMS["sm_90", op][1] == "run on an H100", (chip, op)


def test_info_agrees_with_the_manual_and_with_the_build(capsys):
    assert main(["info"]) == 0
    table = capsys.readouterr().out.split("\n\n")[1].replace("\n      ", " ")
    told, built, chips = {}, [], []
    for line in table.splitlines():
        if row := re.fullmatch(r"  (.+?) \((.+)\): (.+)", line):
            told |= {(chip, op): (row[2], row[3]) for chip in chips for op in row[1].split(", ")}
        else:
            chips = line.partition(":")[0].split(", ")
            built += re.findall(r"\w+", line.partition(": built for ")[2])
    assert told == CLAIMS, "paste the output of `python -m warpkiln._evidence` into the manual"
    assert sorted(built) == sorted(ARCHS)
