"""Runs the tests and the linters on a machine that has only Python, and counts the test cases."""

import json
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from urllib.parse import unquote, urlparse
from xml.etree import ElementTree

from bootstrap.venvs import shared_venv

ROOT = Path(__file__).resolve().parents[1]


def outcome(case: ElementTree.Element) -> str:
    """Returns what became of a JUnit test case."""
    tags = {child.tag for child in case}
    if tags & {"failure", "error"}:
        return "failed"
    return "skipped" if "skipped" in tags else "passed"


def count_cases(events: Path) -> Counter[str]:
    """Sums the reports that Bazel's build events name, since bazel-testlogs keeps stale ones."""
    counts: Counter[str] = Counter()
    for event in map(json.loads, events.read_text().splitlines()):
        for output in event.get("testResult", {}).get("testActionOutput", []):
            if output["name"] == "test.xml":
                report = ElementTree.parse(unquote(urlparse(output["uri"]).path))
                counts.update(outcome(case) for case in report.iter("testcase"))
    return counts


def bazel(command: str, *args: str) -> int:
    """Runs a command of Bazel as far as it can go, and returns its status."""
    options = ["--keep_going", "--noshow_progress"]
    return subprocess.call([ROOT / "tools/bazel", command, *options, *args], cwd=ROOT)


def main() -> int:
    nox = [str(shared_venv("tools", ROOT / "tools/requirements.txt") / "bin/nox"), "--session"]
    with tempfile.TemporaryFile("w+") as log, tempfile.NamedTemporaryFile() as events:
        # These spend minutes on one core, to install torch, check types and download, so they
        # start beside the part of the build that needs no torch.
        command = [*nox, "lint", "downstream"]
        with subprocess.Popen(command, cwd=ROOT, stdout=log, stderr=log) as beside:
            bazel("build", "//python:extension")  # The tests report its failure.
            tests = bazel("test", f"--build_event_json_file={events.name}", "//tests/...")
        counts = count_cases(Path(events.name))
        log.seek(0)
        print(log.read(), flush=True)
    sessions = subprocess.call([*nox, "install"], cwd=ROOT) or beside.returncode
    if (tests or sessions) and not counts["failed"]:
        counts["failed"] = 1  # A session, or a test that does not build, leaves no report.
    print(f"{counts['passed']} passed, {counts['failed']} failed, {counts['skipped']} skipped")
    return tests or sessions


if __name__ == "__main__":
    sys.exit(main())
