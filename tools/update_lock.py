"""Resolves third_party/pins.toml into third_party/lock.json. Run it as `nox -s lock`."""

import argparse
import hashlib
import json
import tempfile
from pathlib import Path

import tomli

from bootstrap import conda, pypi
from bootstrap.lock import LOCK_FILE, Pins

# The lock must suit the oldest supported system, not the one that writes it.
WHEEL_TARGET = [
    "--python-version=3.10",
    "--platform=manylinux_2_28_x86_64",
    "--platform=manylinux2014_x86_64",
]


def resolve_wheels(requirements: list[str]) -> Pins:
    """Pins the newest wheel of each requirement, without its dependencies."""
    with tempfile.TemporaryDirectory() as folder:
        pypi.pip("download", "--no-deps", *WHEEL_TARGET, "--dest", folder, *requirements)
        return {f.name: hashlib.sha256(f.read_bytes()).hexdigest() for f in Path(folder).iterdir()}


def main() -> None:
    groups = tomli.loads(LOCK_FILE.with_name("pins.toml").read_text())
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", help="tables of pins.toml to update (default: all)")
    names = parser.parse_args().groups or list(groups)
    if unknown := [name for name in names if name not in groups]:
        parser.error(f"pins.toml has no table {unknown[0]}; it has {', '.join(groups)}")

    lock = {
        name: pins for name, pins in json.loads(LOCK_FILE.read_text()).items() if name in groups
    }
    for name in names:
        group = groups[name]
        lock[name] = resolve_wheels(group["pypi"]) if "pypi" in group else {}
        if "conda" in group:
            lock[name] |= conda.resolve(group["conda"], solve=group.get("solve", False))
        print(f"{name}: {len(lock[name])} files")
        # Written as it goes, since the conda groups are resolved by the locked py-rattler.
        LOCK_FILE.write_text(json.dumps(lock, indent=2, sort_keys=True) + "\n")


if __name__ == "__main__":
    main()
