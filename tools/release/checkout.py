"""A source tree of this project, and the Bazel that builds it. It needs only Python."""

import os
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


@dataclass
class Workspace:
    """Runs Bazel in `folder`, with `env` added to the environment."""

    folder: Path = ROOT
    launcher: Path = ROOT / "tools/bazel"
    env: Mapping[str, str] = field(default_factory=dict)

    def bazel(self, *args: str) -> str:
        """Returns what Bazel prints to stdout. Its progress goes to ours."""
        return subprocess.check_output(
            [sys.executable, self.launcher, *args],
            cwd=self.folder,
            env={**os.environ, **self.env},
            text=True,
        ).strip()

    def build(self, targets: Sequence[str], options: Sequence[str]) -> list[Path]:
        """Builds the targets and returns their files."""
        self.bazel("build", *options, *targets)
        files = self.bazel("cquery", "--output=files", *options, " + ".join(targets))
        root = Path(self.bazel("info", "execution_root"))
        return sorted({root / file for file in files.splitlines()})

    @contextmanager
    def discarding_outputs(self) -> Iterator[None]:
        """Afterwards stops Bazel's server and deletes its gigabytes of toolchains."""
        try:
            yield
        finally:
            self.bazel("clean", "--expunge")


def source_files() -> list[str]:
    """Returns the paths of the sources: all that git does not ignore, or all of an sdist."""
    if (ROOT / ".git").exists():
        command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
        names = subprocess.check_output(command, cwd=ROOT, text=True).split("\0")
    else:
        names = [
            os.path.relpath(os.path.join(folder, name), ROOT)
            for folder, _, files in os.walk(ROOT)
            for name in files
            if name != "PKG-INFO" and not folder.endswith("__pycache__")
        ]
    return sorted(name for name in names if (ROOT / name).is_file())
