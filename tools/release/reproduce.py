"""Builds the same targets in this checkout and in a copy of it, and compares them."""

import hashlib
import json
import shutil
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from release.checkout import ROOT, Workspace, source_files

# Neither registry's client can download anything, so the copy shows that one fetch is enough.
NO_REGISTRIES = {"PIP_NO_INDEX": "1", "WARPKILN_CONDA_CHANNEL": "file:///dev/null"}
NO_CACHES = ["--disk_cache=", "--remote_cache=", "--remote_executor="]
# What compilers and linkers write. The one that differs shows which tool to blame.
COMPILED = {".s", ".hsaco", ".o", ".so"}


@dataclass
class _Build:
    """The SHA-256 of each file asked for and of each compiled one, and the actions' counts."""

    files: dict[str, str]
    compiled: dict[str, str]
    ran: int
    cached: int


def _copy_sources(folder: Path) -> None:
    # user.bazelrc is not a source, but the two builds need the same options.
    for name in [*source_files(), *(rc.name for rc in ROOT.glob("user.bazelrc"))]:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, folder / name)


def _digests(files: Iterable[Path], folder: Path) -> dict[str, str]:
    return {str(f.relative_to(folder)): hashlib.sha256(f.read_bytes()).hexdigest() for f in files}


def _build(workspace: Workspace, targets: Sequence[str], options: Sequence[str]) -> _Build:
    options = [*options, "--remote_download_all"]
    with tempfile.NamedTemporaryFile("r") as log:
        workspace.bazel("build", *options, f"--build_event_json_file={log.name}", *targets)
        (metrics,) = (e["buildMetrics"] for e in map(json.loads, log) if "buildMetrics" in e)
    counts = {r["name"]: r.get("count", 0) for r in metrics["actionSummary"]["runnerCount"]}
    cached = sum(count for name, count in counts.items() if name.endswith("cache hit"))
    ran = counts["total"] - counts.get("internal", 0) - cached
    outputs = Path(workspace.bazel("info", "output_path"))
    files = _digests(workspace.build(targets, options), outputs)
    compiled = (f for f in outputs.rglob("*") if f.suffix in COMPILED and f.is_file())
    return _Build(files, _digests(compiled, outputs), ran, cached)


def reproduce(targets: Sequence[str], options: Sequence[str]) -> list[str]:
    """Returns a report, or raises ValueError if the copy misses the cache or gives other bytes."""
    # Bazel does not redo, and so does not share, a compilation whose unused headers have changed.
    Workspace().bazel("clean")
    expected = _build(Workspace(), targets, options)
    with tempfile.TemporaryDirectory(prefix="warpkiln-") as folder:
        _copy_sources(Path(folder))
        copy = Workspace(Path(folder), Path(folder, "tools/bazel"), NO_REGISTRIES)
        with copy.discarding_outputs():
            shared = _build(copy, targets, options)
            if shared.ran:
                raise ValueError(f"a second checkout missed the cache in {shared.ran} actions")
            copy.bazel("clean")
            found = _build(copy, targets, [*options, *NO_CACHES])
    before, after = ({**build.compiled, **build.files} for build in (expected, found))
    if differing := sorted(name for name in before if after.get(name) != before[name]):
        raise ValueError("\n  ".join(["a second checkout gives other bytes for:", *differing]))
    return [
        f"A second checkout, with no registry, found all {shared.cached} actions in the cache.",
        f"With no cache it ran {found.ran} actions, and gave the same bytes:",
        *(f"{digest}  {Path(name).name}" for name, digest in found.files.items()),
    ]
