"""Builds the same targets in this checkout and in a copy of it, and compares them."""

import hashlib
import json
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from release.checkout import ROOT, Workspace, source_files

# Neither registry's client can download anything, so the copy shows that one fetch is enough.
NO_REGISTRIES = {"PIP_NO_INDEX": "1", "WARPKILN_CONDA_CHANNEL": "file:///dev/null"}
NO_CACHES = ["--disk_cache=", "--remote_cache=", "--remote_executor="]


def _copy_sources(folder: Path) -> None:
    # user.bazelrc is not a source, but the two builds need the same options.
    for name in [*source_files(), *(rc.name for rc in ROOT.glob("user.bazelrc"))]:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, folder / name)


def _build(
    workspace: Workspace, targets: Sequence[str], options: Sequence[str]
) -> tuple[dict[str, str], int, int]:
    """Returns each file's SHA-256, and how many actions ran and how many came from a cache."""
    with tempfile.NamedTemporaryFile("r") as log:
        workspace.bazel("build", *options, f"--build_event_json_file={log.name}", *targets)
        (metrics,) = (e["buildMetrics"] for e in map(json.loads, log) if "buildMetrics" in e)
    counts = {r["name"]: r.get("count", 0) for r in metrics["actionSummary"]["runnerCount"]}
    cached = sum(count for name, count in counts.items() if name.endswith("cache hit"))
    ran = counts["total"] - counts.get("internal", 0) - cached
    files = workspace.build(targets, options)
    return {f.name: hashlib.sha256(f.read_bytes()).hexdigest() for f in files}, ran, cached


def reproduce(targets: Sequence[str], options: Sequence[str]) -> list[str]:
    """Returns a report, or raises ValueError if the copy misses the cache or gives other bytes."""
    # Bazel does not redo, and so does not share, a compilation whose unused headers have changed.
    Workspace().bazel("clean")
    expected, _, _ = _build(Workspace(), targets, options)
    with tempfile.TemporaryDirectory(prefix="warpkiln-") as folder:
        _copy_sources(Path(folder))
        copy = Workspace(Path(folder), Path(folder, "tools/bazel"), NO_REGISTRIES)
        with copy.discarding_outputs():
            _, missed, hits = _build(copy, targets, options)
            if missed:
                raise ValueError(f"a second checkout missed the cache in {missed} actions")
            copy.bazel("clean")
            found, ran, _ = _build(copy, targets, [*options, *NO_CACHES])
    if differing := [name for name in expected if found[name] != expected[name]]:
        raise ValueError(f"a second checkout gives other bytes for {', '.join(differing)}")
    return [
        f"A second checkout, with no registry, found all {hits} actions in the cache.",
        f"With no cache it ran {ran} actions, and gave the same bytes:",
        *(f"{digest}  {name}" for name, digest in found.items()),
    ]
