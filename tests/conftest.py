"""Gives the `gpu` marker its meaning."""

import os

import pytest


def _has_gpu():
    import torch  # Slow to import, and most tests of the build do without it.

    return torch.cuda.is_available()


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not _has_gpu():
        if os.environ.get("WARPKILN_REQUIRE_GPU") == "1":
            pytest.fail("needs a GPU, and WARPKILN_REQUIRE_GPU=1 forbids skipping", pytrace=False)
        pytest.skip("needs a GPU")
