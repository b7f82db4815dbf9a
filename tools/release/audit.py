"""What a wheel must meet to be released."""

import json
import subprocess
from pathlib import Path

from bootstrap.venvs import shared_venv

MAX_BYTES = 50_000_000


def _glibc(tag: str) -> tuple[float, ...]:
    """Returns the glibc version that a platform tag needs. A bare linux tag promises none."""
    kind, *version = tag.removesuffix("_x86_64").split("_")
    return tuple(map(int, version)) if kind == "manylinux" else (float("inf"),)


def audit(wheel: Path) -> str:
    """Returns auditwheel's verdict and the size, or raises ValueError if either falls short."""
    venv = shared_venv("release", Path(__file__).with_name("requirements.txt"))
    report = json.loads(subprocess.check_output([venv / "bin/auditwheel", "show", "--json", wheel]))
    verdict, size = report["overall_tag"], wheel.stat().st_size
    if _glibc(verdict) > _glibc(wheel.stem.rpartition("-")[2]):
        raise ValueError(f"auditwheel finds that {wheel.name} suits only {verdict}")
    if size >= MAX_BYTES:
        raise ValueError(f"{wheel.name} has {size:,} bytes, expected under {MAX_BYTES:,}")
    return f"{size / 1e6:.1f} MB, meets {verdict}"
