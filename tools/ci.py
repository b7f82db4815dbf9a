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


def main() -> int:
    with tempfile.NamedTemporaryFile() as events:
        options = ["--keep_going", "--noshow_progress", f"--build_event_json_file={events.name}"]
        tests = subprocess.call([ROOT / "tools/bazel", "test", *options, "//tests/..."], cwd=ROOT)
        counts = count_cases(Path(events.name))
    nox = shared_venv("tools", ROOT / "tools/requirements.txt") / "bin/nox"
    sessions = subprocess.call([nox, "--session", "lint", "install", "downstream"], cwd=ROOT)
    if (tests or sessions) and not counts["failed"]:
        counts["failed"] = 1  # A session, or a test that does not build, leaves no report.
    print(f"{counts['passed']} passed, {counts['failed']} failed, {counts['skipped']} skipped")
    return tests or sessions


if __name__ == "__main__":
    sys.exit(main())
