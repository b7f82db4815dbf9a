#!/usr/bin/env python3
"""Tests the wheel beside this script, on an interpreter that has torch and pytest.

run [PYTEST ARGUMENTS]    Runs the tests. A missing GPU is a failure. Paths start at tests/.
run exec COMMAND...       Runs a command, such as `python -m warpkiln bench`, with the wheel.
"""

import json
import os
import shlex
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

BUNDLE = Path(__file__).resolve().parent


def install_wheel(site: str) -> None:
    """Unpacks the wheel, which is all that importing it takes, and needs no pip."""
    (wheel,) = BUNDLE.glob("*.whl")
    tag = f"cp{sys.version_info.major}{sys.version_info.minor}"
    if f"-{tag}-" not in wheel.name:
        sys.exit(f"{wheel.name} does not suit {sys.executable}, which is {tag}")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(site)


def main(args: list[str]) -> int:
    settings = json.loads((BUNDLE / "settings.json").read_text())
    runfiles = BUNDLE / "runfiles"
    with tempfile.TemporaryDirectory(prefix="warpkiln-") as site:
        install_wheel(site)
        path = [site, *(str(runfiles / root) for root in settings["roots"])]
        env = {"WARPKILN_REQUIRE_GPU": "1", **os.environ, **settings["env"]}
        env["PYTHONPATH"] = os.pathsep.join(filter(None, [*path, env.get("PYTHONPATH")]))
        env["RUNFILES_DIR"] = str(runfiles)
        env["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
        if args[:1] == ["exec"]:
            return subprocess.call(args[1:], env=env)
        options = ["-p", "no:cacheprovider", "-o", f"testpaths={shlex.join(settings['tests'])}"]
        command = [sys.executable, "-m", "pytest", *options, *args]
        return subprocess.call(command, env=env, cwd=runfiles / settings["workspace"])


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
