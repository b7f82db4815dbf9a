"""A bundle of the fixture's tests, run with no Bazel and no GPU."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.build.helpers import data, output


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unpacked")
    output("tar", "-xf", data("BUNDLE"), "-C", folder)

    def run(*args, **env):
        # A runner has a pytest of its own. Nothing else of this test's environment gets through.
        env |= {"PYTHONPATH": str(Path(pytest.__file__).parents[1]), "CUDA_VISIBLE_DEVICES": ""}
        env |= {"PATH": os.environ["PATH"], "LD_LIBRARY_PATH": os.getenv("LD_LIBRARY_PATH", "")}
        command = [sys.executable, folder / "sample_bundle/run", *args]
        return subprocess.run(command, env=env, stdout=subprocess.PIPE, text=True)

    assert os.access(folder / "sample_bundle/run", os.X_OK)
    return run


def test_a_missing_gpu_is_a_failure(run):
    result = run()
    assert result.returncode == 1
    assert "needs a GPU" in result.stdout
    assert "1 passed, 1 error" in result.stdout


def test_a_gpu_test_skips_visibly_when_that_is_allowed(run):
    result = run(WARPKILN_REQUIRE_GPU="0")
    assert result.returncode == 0
    assert "needs a GPU" in result.stdout
    assert "1 passed, 1 skipped" in result.stdout


def test_arguments_reach_pytest(run):
    result = run("tests/build/fixture", "-m", "not gpu")
    assert result.returncode == 0
    assert "1 passed, 1 deselected" in result.stdout


def test_exec_finds_the_wheel(run):
    script = "import importlib.metadata as m; print(m.metadata('warpkiln')['Name'])"
    assert run("exec", sys.executable, "-c", script).stdout == "warpkiln\n"
