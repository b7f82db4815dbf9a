"""The manual's page on embedding quotes this module, so its examples are built and run."""

import re
from pathlib import Path

import pytest
from runfiles import runfiles

PAGE = Path(runfiles.Create().Rlocation("warpkiln/docs/embedding.md")).read_text()
EXAMPLES = re.findall(r"^```(?:bazelrc|cpp|starlark)\n(.*?)^```", PAGE, re.M | re.S)
SOURCES = [".bazelrc", "MODULE.bazel", *Path().glob("*/BUILD.bazel"), *Path("cpp").iterdir()]


def words(text):
    return " ".join(text.split())


def test_the_page_has_examples():
    assert EXAMPLES


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example.splitlines()[0])
def test_an_example_is_a_quotation(example):
    assert any(words(example) in words(Path(source).read_text()) for source in SOURCES)
