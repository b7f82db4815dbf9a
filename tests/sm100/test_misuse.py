"""Misuse of the tensor-memory library that must not compile."""

import os
import re
from pathlib import Path

import pytest
from runfiles import runfiles

SOURCE, LOG = (Path(runfiles.Create().Rlocation(os.environ[name])) for name in ("SOURCE", "LOG"))

EXPECTED = {
    number: found[1]
    for number, line in enumerate(SOURCE.read_text().splitlines(), 1)
    if (found := re.search(r"; +// error: (.*)", line))
}


def errors_by_line():
    """An error within a template counts for the line that instantiated it."""
    errors = {}
    for message in re.split(r"\n(?=\S+\(\d+\): (?:error|warning))", LOG.read_text()):
        if re.match(r"\S+: error", message):
            lines = re.findall(r"misuse\.cu\((\d+)\)|line (\d+) of \S*misuse\.cu", message)
            line = int("".join(lines[-1]))
            # nvcc quotes the source, but the expectation in it must not count as a match.
            errors[line] = errors.get(line, "") + re.sub(r"// error:.*", "", message)
    return errors


@pytest.mark.parametrize(("line", "message"), EXPECTED.items())
def test_it_fails_for_its_own_reason(line, message):
    assert message in errors_by_line()[line]


def test_proper_use_compiles():
    assert set(errors_by_line()) == set(EXPECTED) != set()
