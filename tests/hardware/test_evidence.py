"""The manual and `warpkiln info` tell the same, and leave nothing out."""

from pathlib import Path

from runfiles import runfiles

import warpkiln as wk
from warpkiln import _C, _evidence
from warpkiln._cli import main


def test_the_manual_has_the_table():
    page = Path(runfiles.Create().Rlocation("warpkiln/docs/hardware.md")).read_text()
    assert f"\n\n{_evidence.markdown()}\n\n" in page, "paste what _evidence.py prints"


def test_info_has_every_row(capsys):
    assert main(["info"]) == 0
    text = "".join(capsys.readouterr().out.split())
    for row in _evidence.ROWS:
        assert "".join(f"{','.join(row.ops)}({row.kernels}):{row.evidence}".split()) in text


def test_every_op_is_listed():
    assert sorted(_evidence.OPS) == sorted(wk.reference.__all__)


def test_each_built_architecture_has_one_row_an_op():
    assert {row.family for row in _evidence.ROWS} <= _evidence.FAMILIES.keys()
    built = {_evidence.family_of(arch) for arch in _C.ARCHS.split(",")}
    assert None not in built
    for family in _evidence.FAMILIES:
        ops = [op for row in _evidence.ROWS if row.family == family for op in row.ops]
        assert len(ops) == len(set(ops)), family
        assert family not in built or set(ops) == set(_evidence.OPS), family
