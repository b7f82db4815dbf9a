"""The lock file: for each group of packages, file names and their SHA-256."""

import json
from pathlib import Path

LOCK_FILE = Path(__file__).resolve().parents[2] / "third_party" / "lock.json"

# A wheel's file name, or a conda package's "subdir/file name", to its SHA-256.
Pins = dict[str, str]


def locked(group: str) -> Pins:
    """Returns the files of one table of third_party/pins.toml."""
    pins: Pins = json.loads(LOCK_FILE.read_text())[group]
    return pins
