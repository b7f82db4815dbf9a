"""The evidence table leaves nothing out, and the manual has it."""

from pathlib import Path

from warpkiln import _C, _evidence
from warpkiln._check.back_ends import family_of
from warpkiln._check.descriptions import OPS

ROOT = Path(__file__).parents[2]


def test_the_manual_is_up_to_date():
    page = (ROOT / "docs/hardware.md").read_text()
    assert f"\n\n{_evidence.markdown()}\n\n" in page, "paste `python -m warpkiln._evidence`"


def test_each_built_architecture_serves_every_op():
    built = {family_of(arch) for arch in _C.ARCHS.split(",")}
    assert not [(name, family) for name in OPS for family in built - OPS[name].back_ends.keys()]
