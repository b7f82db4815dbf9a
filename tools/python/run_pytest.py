"""The entry point of a pytest_test: pytest, speaking Bazel's test protocol."""

import importlib.util
import os
import sys
from pathlib import Path

import pytest

OURS = Path(__file__).parents[2]


def load_conftest() -> object:
    spec = importlib.util.spec_from_file_location("warpkiln_conftest", OURS / "tests/conftest.py")
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def main(args: list[str]) -> int:
    # Plug-ins that happen to be installed beside torch must not change the result.
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    options = ["-p", "no:cacheprovider"]
    if report := os.environ.get("XML_OUTPUT_FILE"):
        options.append(f"--junitxml={report}")
    if scratch := os.environ.get("TEST_TMPDIR"):
        options.append(f"--basetemp={scratch}/pytest")
    if keywords := os.environ.get("TESTBRIDGE_TEST_ONLY"):
        options += ["-k", keywords]
    plugins: list[str | object] = []
    if not OURS.samefile("."):
        # Another repository's tests are not below our conftest.py, so it comes as a plug-in.
        plugins.append(load_conftest())
        options += ["--rootdir=.", "--confcutdir=."]
    status = pytest.main(options + args, plugins)
    # --test_filter applies to every target, and most will have no match.
    return 0 if keywords and status == pytest.ExitCode.NO_TESTS_COLLECTED else status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
