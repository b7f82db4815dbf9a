"""Gives the `gpu` marker its meaning."""

import os

import pytest


def _has_gpu():
    import torch  # Slow to import, and most tests of the build do without it.

    return torch.cuda.is_available()


def _is_for_the_other_vendor(item):
    """Whether it is a test of one variant, whose name starts with its architecture."""
    import torch

    kernel = item.callspec.params.get("kernel") if hasattr(item, "callspec") else None
    return str(kernel).startswith("sm" if torch.version.hip else "amd_")


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not _has_gpu():
        if os.environ.get("WARPKILN_REQUIRE_GPU") == "1":
            pytest.fail("needs a GPU, and WARPKILN_REQUIRE_GPU=1 forbids skipping", pytrace=False)
        pytest.skip("needs a GPU")
    if item.get_closest_marker("gpu") and _is_for_the_other_vendor(item):
        pytest.skip("needs the other vendor's GPU")
