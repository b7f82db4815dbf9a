"""Development tasks. Their tools live in the launcher's cache, so nox makes no environments."""

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import nox

ROOT = Path(__file__).resolve().parent
sys.path.insert(0, str(ROOT / "tools"))

from bootstrap import conda, pypi  # noqa: E402
from bootstrap.cache import install_once  # noqa: E402
from bootstrap.venvs import shared_venv  # noqa: E402
from release.audit import audit  # noqa: E402
from release.checkout import Workspace  # noqa: E402
from release.reproduce import reproduce  # noqa: E402

nox.options.default_venv_backend = "none"
nox.options.sessions = ["lint"]

API_REFERENCE = ROOT / "tools/api_reference.py"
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


def torch_python() -> str | Path:
    """Returns the interpreter that the tests run on."""
    return os.environ.get("WARPKILN_PYTHON") or (
        shared_venv("torch", ROOT / "third_party/python/requirements.txt") / "bin/python"
    )


def files(*patterns: str) -> list[str]:
    """Returns the files that match git's `patterns`, new ones included."""
    command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", *patterns]
    names = subprocess.check_output(command, text=True).split("\0")
    return [name for name in names if os.path.isfile(name)]


@nox.session
def lint(session: nox.Session) -> None:
    """Check the style of everything, the API reference, and the types of the Python source."""
    python = files(*PYTHON)
    session.run(tool("ruff"), "check", *python, log=False)
    session.run(tool("ruff"), "format", "--check", *python, log=False)
    session.run(tool("clang-format"), "--dry-run", "--Werror", *files(*CPP), log=False)
    session.run(buildifier(), "--mode=check", *files(*STARLARK), log=False)
    # The stand-in modules exist to use the built-ins that this warns of.
    ours = files(*STARLARK, ":!third_party/offline")
    session.run(buildifier(), "--mode=check", "--lint=warn", BUILDIFIER_WARNINGS, *ours, log=False)
    session.run(
        conda.install("actionlint") / "bin/actionlint", *files(".github/workflows"), log=False
    )

    session.run(tool("python"), API_REFERENCE, "--check", log=False)

    options = ["--scripts-are-modules", f"--python-executable={torch_python()}"]
    session.run(tool("mypy"), *options, *files(*PYTHON, ":!tests"), log=False)


@nox.session(name="format")
def format_(session: nox.Session) -> None:
    """Format everything, or only the paths after `--`, and write the API reference again."""

    def run(patterns: list[str], *command: str | Path) -> None:
        if paths := sorted(set(files(*patterns)) & set(files(*session.posargs))):
            session.run(*command, *paths, log=False)

    run(PYTHON, tool("ruff"), "check", "--fix-only")
    run(PYTHON, tool("ruff"), "format")
    run(CPP, tool("clang-format"), "-i")
    run(STARLARK, buildifier())
    session.run(tool("python"), API_REFERENCE, log=False)


def wheel_request(session: nox.Session) -> tuple[list[str], list[str]]:
    """Returns the targets and Bazel's options that the arguments after `--` ask for."""
    options = [arg for arg in session.posargs if arg.startswith("-")]
    targets = [f"//:wheel_{arg}" for arg in session.posargs if arg not in options]
    return targets or ["//:wheels"], options


@contextmanager
def reporting_failures(session: nox.Session) -> Iterator[None]:
    """Ends the session with the message of a failed command or check, and no traceback."""
    try:
        yield
    except (subprocess.CalledProcessError, ValueError) as error:
        session.error(str(error))


@nox.session
def wheel(session: nox.Session) -> None:
    """Build and audit the wheels into dist/. After `--` come versions (cp312) and Bazel options."""
    Path("dist").mkdir(exist_ok=True)
    with reporting_failures(session):
        for built in Workspace().build(*wheel_request(session)):
            verdict = audit(built)
            session.log(f"Wrote {shutil.copyfile(built, Path('dist', built.name))}: {verdict}")


@nox.session
def reproducible(session: nox.Session) -> None:
    """Build the wheels again in another folder, and compare. It takes `wheel`'s arguments."""
    with reporting_failures(session):
        for line in reproduce(*wheel_request(session)):
            session.log(line)


@nox.session
def install(session: nox.Session) -> None:
    """Install this checkout with pip into a scratch folder, and run it. It takes Bazel options."""
    python = torch_python()
    with tempfile.TemporaryDirectory() as site:
        settings = f"--config-settings=bazel={shlex.join(session.posargs)}"
        session.run(python, "-m", "pip", "install", "--no-deps", "--target", site, settings, ROOT)
        with session.chdir(site):
            session.run(python, "bin/warpkiln", "info", env={"PYTHONPATH": site})


@nox.session
def downstream(session: nox.Session) -> None:
    """Test tests/downstream, a module that depends on this one. It takes Bazel options."""
    module = Workspace(ROOT / "tests/downstream")
    options = ["--config=fast", *session.posargs]
    if not shutil.which(os.environ.get("CC", "gcc")):
        options.append("--config=pinned_gcc")

    def test(*args: str) -> None:
        with session.chdir(module.folder):
            session.run(module.launcher, "test", *options, *args)

    with reporting_failures(session):
        module.bazel("clean", "--expunge")  # So that what gets fetched can be seen.
        with module.discarding_outputs():
            test("//cpp/...")
            external = Path(module.bazel("info", "output_base"), "external")
            for name in ("cp3*", "host_python", "pybind11", "torch_env"):
                if fetched := list(external.glob(f"*third_party?{name}")):
                    session.error(f"building C++ fetched {fetched[0].name}")
            test("//python/...")
            test("--config=own_libraries", "//own_libraries:test")


@nox.session
def servers(session: nox.Session) -> None:
    """Test the wheel's plug-ins inside vLLM and SGLang, on the CPU. It takes Bazel options."""
    python, tests = torch_python(), ROOT / "tests/integrations/servers"
    query = "import sys; print('cp%d%d' % sys.version_info[:2])"
    tag = subprocess.check_output([python, "-c", query], text=True).strip()

    def install(folder: str | Path, *what: str | Path) -> None:
        options = ["--no-deps", "--no-compile", "--only-binary=:all:", "--target"]
        pypi.pip("install", *options, folder, *what, python=python)

    pins = tests / "requirements.txt"
    with reporting_failures(session), tempfile.TemporaryDirectory() as site:
        packages = install_once(
            "servers", [tag, pins.read_text()], lambda p: install(p, "-r", pins)
        )
        install(site, *Workspace().build([f"//:wheel_{tag}"], session.posargs))
        env = {
            "PYTHONPATH": os.pathsep.join([site, str(packages)]),
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
            "CUDA_VISIBLE_DEVICES": "",
            "VLLM_TARGET_DEVICE": "cpu",
        }
        for test in sorted(tests.glob("test_*.py")):  # The servers do not share a process.
            session.run(python, "-m", "pytest", "-q", "--disable-warnings", test, env=env)


@nox.session
def newest(session: nox.Session) -> None:
    """Test layers and loaders on the newest torch and transformers. It takes Bazel options."""
    python = shared_venv("newest", ROOT / "tests/integrations/newest.txt") / "bin/python"
    tests = ["//tests/commands", "//tests/integrations", "//tests/nn"]
    env = {"WARPKILN_PYTHON": str(python)}
    session.run(ROOT / "tools/bazel", "test", *session.posargs, *tests, env=env)


@nox.session
def triton(session: nox.Session) -> None:
    """Ask Triton for AMD's lane layouts and descriptors again. `-- --check` only compares."""
    python = shared_venv("triton", ROOT / "tests/amd/requirements.txt") / "bin/python"
    session.run(python, "-B", "-Wignore", "tests/amd/ask_triton.py", *session.posargs)


@nox.session
def lock(session: nox.Session) -> None:
    """Resolve third_party/pins.toml, or only its tables named after `--`, into lock.json."""
    session.run(tool("python"), "tools/update_lock.py", *session.posargs)
