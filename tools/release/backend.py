"""The PEP 517 backend, through which `pip install .` runs Bazel."""

import io
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tarfile
from contextlib import nullcontext
from pathlib import Path

from release.checkout import ROOT, Workspace, source_files

Settings = dict[str, str | list[str]] | None


def bazel_options(settings: Settings) -> list[str]:
    """Returns the words of each `--config-settings bazel=...`."""
    # pip gives the same settings to every package of an install, so other keys are not errors.
    values = (settings or {}).get("bazel", [])
    return shlex.split(values if isinstance(values, str) else " ".join(values))


def python_tag() -> str:
    """Returns this interpreter's tag, or exits if no wheel suits it."""
    tag = f"cp{sys.version_info.major}{sys.version_info.minor}"
    if sys.implementation.name != "cpython" or sysconfig.get_config_var("Py_GIL_DISABLED"):
        sys.exit(f"warpkiln needs CPython with the GIL, not {sys.version}")
    if f'"{tag}"' not in (ROOT / "third_party/python/versions.bzl").read_text():
        sys.exit(f"warpkiln has no build for {tag}: docs/installing.md lists the versions")
    return tag


def build_wheel(
    wheel_directory: str, config_settings: Settings = None, metadata_directory: str | None = None
) -> str:
    target = f"//:wheel_{python_tag()}"
    workspace = Workspace()
    # A tree that Bazel has never built in is likely a clone that pip is about to delete.
    in_use = (ROOT / "bazel-out").exists()
    try:
        with nullcontext() if in_use else workspace.discarding_outputs():
            (wheel,) = workspace.build([target], bazel_options(config_settings))
            shutil.copyfile(wheel, Path(wheel_directory, wheel.name))
    except subprocess.CalledProcessError:
        sys.exit(f"Bazel could not build {target}. Its reason is above.")
    return wheel.name


def get_requires_for_build_sdist(config_settings: Settings = None) -> list[str]:
    return ["tomli"]


def build_sdist(sdist_directory: str, config_settings: Settings = None) -> str:
    import tomli  # Installed for this hook alone.

    project = tomli.loads((ROOT / "pyproject.toml").read_text())["project"]
    release = f"{project['name']}-{project['version']}"
    info = f"Metadata-Version: 2.1\nName: {project['name']}\nVersion: {project['version']}\n"
    with tarfile.open(Path(sdist_directory, f"{release}.tar.gz"), "w:gz") as archive:
        for name in source_files():
            archive.add(ROOT / name, f"{release}/{name}")
        entry = tarfile.TarInfo(f"{release}/PKG-INFO")
        entry.size = len(info)
        archive.addfile(entry, io.BytesIO(info.encode()))
    return f"{release}.tar.gz"
