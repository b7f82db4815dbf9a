"""Development tasks. Their tools live in the launcher's cache, so nox makes no environments."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import nox

ROOT = Path(__file__).resolve().parent
sys.path.insert(0, str(ROOT / "tools"))

from bootstrap import conda  # noqa: E402
from bootstrap.venvs import shared_venv  # noqa: E402

nox.options.default_venv_backend = "none"
nox.options.sessions = ["lint"]

PYTHON = ["*.py", "*.pyi", "tools/bazel"]
CPP = ["*.cc", "*.cu", "*.cuh", "*.h"]
STARLARK = ["*.bazel", "*.bzl", "*.BUILD"]
# These ask for a docstring section for every argument of every function over five lines.
BUILDIFIER_WARNINGS = "--warnings=-function-docstring-args,-function-docstring-return"


def tool(name: str) -> Path:
    """Returns a program of tools/requirements.txt."""
    return shared_venv("tools", ROOT / "tools/requirements.txt") / "bin" / name


def buildifier() -> Path:
    """Returns the locked buildifier."""
    return conda.install("buildifier") / "bin/buildifier"


def files(*patterns: str) -> list[str]:
    """Returns the files that match git's `patterns`, new ones included."""
    command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", *patterns]
    names = subprocess.check_output(command, text=True).split("\0")
    return [name for name in names if os.path.isfile(name)]


@nox.session
def lint(session: nox.Session) -> None:
    """Check the style of everything, and the types of the Python source."""
    python = files(*PYTHON)
    session.run(tool("ruff"), "check", *python, log=False)
    session.run(tool("ruff"), "format", "--check", *python, log=False)
    session.run(tool("clang-format"), "--dry-run", "--Werror", *files(*CPP), log=False)
    session.run(buildifier(), "--mode=check", *files(*STARLARK), log=False)
    # The stand-in modules exist to use the built-ins that this warns of.
    ours = files(*STARLARK, ":!third_party/offline")
    session.run(buildifier(), "--mode=check", "--lint=warn", BUILDIFIER_WARNINGS, *ours, log=False)

    torch_python = os.environ.get("WARPKILN_PYTHON") or (
        shared_venv("torch", ROOT / "third_party/python/requirements.txt") / "bin/python"
    )
    options = ["--scripts-are-modules", f"--python-executable={torch_python}"]
    session.run(tool("mypy"), *options, *files(*PYTHON, ":!tests"), log=False)


@nox.session(name="format")
def format_(session: nox.Session) -> None:
    """Format everything, or only the paths after `--`."""

    def run(patterns: list[str], *command: str | Path) -> None:
        if paths := sorted(set(files(*patterns)) & set(files(*session.posargs))):
            session.run(*command, *paths, log=False)

    run(PYTHON, tool("ruff"), "check", "--fix-only")
    run(PYTHON, tool("ruff"), "format")
    run(CPP, tool("clang-format"), "-i")
    run(STARLARK, buildifier())


@nox.session
def wheel(session: nox.Session) -> None:
    """Build the wheels into dist/. After `--` come versions (cp312) and Bazel's options."""
    options = [arg for arg in session.posargs if arg.startswith("-")]
    targets = [f"//:wheel_{arg}" for arg in session.posargs if arg not in options] or ["//:wheels"]
    session.run("tools/bazel", "build", *options, *targets)
    query = ["tools/bazel", "cquery", "--output=files", *options, " + ".join(targets)]
    Path("dist").mkdir(exist_ok=True)
    for built in map(Path, subprocess.check_output(query, text=True).split()):
        session.log(f"Wrote {shutil.copyfile(built, 'dist' / Path(built.name))}")


@nox.session
def lock(session: nox.Session) -> None:
    """Resolve third_party/pins.toml, or only its tables named after `--`, into lock.json."""
    session.run(tool("python"), "tools/update_lock.py", *session.posargs)
