"""What the rules make of the fixture: its machine code, and a module that loads."""

import re
from pathlib import Path

import _fixture
import pytest

from tests.build.helpers import data, output

ARCHS = [arch for arch in _fixture.archs.split(",") if arch.startswith("sm_")]


def cuobjdump(option, file):
    return output(data("CUOBJDUMP"), option, file)


def test_a_library_without_archs_has_code_for_each_selected_one():
    cubins = re.findall(r"\.(sm_\d+)[af]?\.cubin", cuobjdump("--list-elf", data("PORTABLE")))
    expected = [arch.rstrip("af") for arch in ARCHS if arch != "sm_89" or "sm_80" not in ARCHS]
    assert sorted(cubins) == sorted(expected)


def test_ptx_is_for_the_oldest_arch_and_has_no_suffix():
    targets = re.findall(r"^\.target (\w+)", cuobjdump("--dump-ptx", data("PORTABLE")), re.M)
    assert targets == [ARCHS[0].rstrip("af")]


def test_division_is_not_fast_math():
    assert "div.rn.f32" in cuobjdump("--dump-ptx", data("PORTABLE"))


def test_the_hopper_library_is_linked_only_if_selected():
    selected = "sm_90a" in ARCHS
    assert hasattr(_fixture, "launch_hopper") == selected
    assert cuobjdump("--dump-sass", _fixture.__file__).count("USETMAXREG") == selected


def test_trtllm_common_works(capfd):
    assert _fixture.deterministic()
    _fixture.log("logged")
    assert "logged" in "".join(capfd.readouterr())
    with pytest.raises(RuntimeError, match="thrown"):
        _fixture.fail("thrown")


def test_dlpack_has_the_exchange_api():
    assert _fixture.exchange_api_size > 0


def test_nothing_in_the_module_tells_where_it_was_built():
    content = Path(_fixture.__file__).read_bytes()
    for trace in [b"/execroot/", b"/sandbox/", b"/usr/include", b"/usr/local/cuda/"]:
        assert trace not in content
