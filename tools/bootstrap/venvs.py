"""Shared virtual environments: `venvs NAME REQUIREMENTS` prints the folder of one."""

import sys
import venv
from pathlib import Path

from bootstrap import pypi
from bootstrap.cache import install_once


def shared_venv(name: str, requirements: Path) -> Path:
    """Returns a virtual environment of this interpreter that holds `requirements`."""

    def install(prefix: Path) -> None:
        venv.create(prefix, symlinks=True, with_pip=True)
        pypi.pip("install", "--requirement", requirements, python=prefix / "bin" / "python")

    return install_once(name, [sys.base_prefix, sys.version, requirements.read_text()], install)


if __name__ == "__main__":
    print(shared_venv(sys.argv[1], Path(sys.argv[2])))
