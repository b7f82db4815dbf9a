"""Locked conda-forge packages, through py-rattler, which is itself a locked wheel."""

import json
import os
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path
from typing import Any

from bootstrap import pypi
from bootstrap.cache import cache_root, install_once
from bootstrap.lock import Pins, locked


def download(pins: Pins, folder: Path) -> None:
    """Saves the packages in `folder`. The caller verifies them."""
    _call("download", files=list(pins), folder=str(folder))


def install(group: str) -> Path:
    """Installs a locked group for this user if need be, and returns its prefix."""
    pins = locked(group)

    def link(prefix: Path) -> None:
        _call("install", pins=pins, prefix=str(prefix), cache=str(cache_root() / "conda"))

    return install_once(group, pins, link)


def resolve(specs: list[str], *, solve: bool) -> Pins:
    """Pins the newest match of each spec, and with `solve` all that they depend on."""
    pins: Pins = _call("resolve", specs=specs, with_dependencies=solve)
    return pins


def _install_rattler(prefix: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        pypi.download(locked("rattler"), Path(folder))
        for wheel in Path(folder).iterdir():
            with zipfile.ZipFile(wheel) as archive:
                archive.extractall(prefix)


def _call(function: str, **arguments: object) -> Any:
    rattler = install_once("rattler", locked("rattler"), _install_rattler)
    result = subprocess.run(
        [sys.executable, Path(__file__).with_name("rattler_client.py"), function],
        input=json.dumps(arguments),
        env={**os.environ, "PYTHONPATH": str(rattler)},
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    )
    return json.loads(result.stdout)
