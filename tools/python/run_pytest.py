"""The entry point of a pytest_test: pytest, speaking Bazel's test protocol."""

import os
import sys

import pytest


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
    status = pytest.main(options + args)
    # --test_filter applies to every target, and most will have no match.
    return 0 if keywords and status == pytest.ExitCode.NO_TESTS_COLLECTED else status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
