"""WARPKILN_SHARD=I/N keeps every Nth test, from the Ith on, so that processes can share a run."""

import os
import random

import pytest


@pytest.hookimpl(trylast=True)  # After -k and -m.
def pytest_collection_modifyitems(items):
    if shard := os.environ.get("WARPKILN_SHARD"):
        index, count = map(int, shard.split("/"))
        # Ops take turns, so a plain stride would give a shard only some of them.
        kept = random.Random(0).sample(range(len(items)), len(items))[index::count]
        items[:] = [items[i] for i in sorted(kept)]
