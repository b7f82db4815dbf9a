"""Lets the servers import on a machine with no GPU. `nox -s servers` runs these tests."""

import logging

import pytest
import torch

from warpkiln.integrations import _servers

# They import torchvision. PyPI's build cannot load its operators beside a CPU build of torch,
# and then fails to import unless their names exist. Nothing here calls them.
if not torch.version.cuda:
    for name in ("nms", "qnms"):
        torch.library.define(f"torchvision::{name}", "(Tensor a, Tensor b, float c) -> Tensor")


@pytest.fixture
def announced(monkeypatch):
    """What the plug-in logs. The servers replace their loggers' handlers as they start."""
    _servers.announce.cache_clear()
    lines = []
    for server in _servers.TESTED:
        monkeypatch.setattr(logging.getLogger(f"{server}.warpkiln"), "info", lines.append)
    return lines.copy
