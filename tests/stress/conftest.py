"""WARPKILN_SHARD=I/N keeps every Nth test, from the Ith on, so that processes can share a run."""

import os
import random

import pytest
import torch


@pytest.hookimpl(trylast=True)  # After -k and -m.
def pytest_collection_modifyitems(items):
    if shard := os.environ.get("WARPKILN_SHARD"):
        index, count = map(int, shard.split("/"))
        # Ops take turns, so a plain stride would give a shard only some of them.
        kept = random.Random(0).sample(range(len(items)), len(items))[index::count]
        items[:] = [items[i] for i in sorted(kept)]


@pytest.fixture(autouse=True)
def _leave_memory_to_other_shards():
    yield
    if torch.cuda.is_initialized() and torch.cuda.memory_reserved() > 2 << 30:
        torch.cuda.empty_cache()
