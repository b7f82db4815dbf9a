"""Lets the servers import on a machine with no GPU. `nox -s servers` runs these tests."""

import logging.handlers

import pytest
import torch

from warpkiln.integrations import _servers

# They import torchvision. PyPI's build cannot load its operators beside a CPU build of torch,
# and then fails to import unless their names exist. Nothing here calls them.
if not torch.version.cuda:
    for name in ("nms", "qnms"):
        torch.library.define(f"torchvision::{name}", "(Tensor a, Tensor b, float c) -> Tensor")


@pytest.fixture
def announced():
    """What the plug-in logs. The servers' loggers do not all pass their records on."""
    _servers.announce.cache_clear()
    handler = logging.handlers.BufferingHandler(100)
    loggers = [logging.getLogger(f"{server}.warpkiln") for server in _servers.TESTED]
    for logger in loggers:
        logger.setLevel(logging.INFO)
        logger.addHandler(handler)
    yield lambda: [record.getMessage() for record in handler.buffer]
    for logger in loggers:
        logger.removeHandler(handler)
