"""Installs that all of a user's checkouts share."""

import fcntl
import hashlib
import json
import os
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

MARKER = ".installed"


def cache_root() -> Path:
    """Returns the folder that holds every install. Deleting it is safe."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "warpkiln"


def install_once(name: str, key: object, install: Callable[[Path], None]) -> Path:
    """Returns the folder for `name` and `key`, calling `install` on it if it is not complete.

    Installs record their own path, so they cannot be staged and renamed. A lock keeps concurrent
    builds apart instead, and a marker tells a finished install from an interrupted one.
    """
    digest = hashlib.sha256(json.dumps(key, sort_keys=True).encode()).hexdigest()[:12]
    prefix = cache_root() / f"{name}-{digest}"
    if (prefix / MARKER).exists():
        return prefix
    prefix.parent.mkdir(parents=True, exist_ok=True)
    with prefix.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (prefix / MARKER).exists():
            print(f"Installing {name} into {prefix}", file=sys.stderr)
            shutil.rmtree(prefix, ignore_errors=True)
            install(prefix)
            (prefix / MARKER).touch()
    return prefix
