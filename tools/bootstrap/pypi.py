"""Locked wheels, through pip and therefore through the user's index settings."""

import subprocess
import sys
import tempfile
from pathlib import Path

from bootstrap.lock import Pins


def pip(*args: str | Path, python: str | Path = sys.executable) -> None:
    """Runs pip quietly, leaving stdout to the caller."""
    command = [python, "-m", "pip", "--quiet", "--disable-pip-version-check", *args]
    subprocess.run(command, check=True, stdout=sys.stderr)


def download(pins: Pins, folder: Path) -> None:
    """Saves the wheels in `folder`, verified."""
    with tempfile.NamedTemporaryFile("w") as requirements:
        for file, sha256 in pins.items():
            name, version = file.split("-")[:2]
            print(f"{name}=={version} --hash=sha256:{sha256}", file=requirements, flush=True)
        options = ["--no-deps", "--only-binary=:all:", "--require-hashes"]
        pip("download", *options, "--requirement", requirements.name, "--dest", folder)
