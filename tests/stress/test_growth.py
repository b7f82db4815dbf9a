"""At ten times a size, an op takes at most ten times the memory. `growth.py` measures the time."""

import pytest
import torch

from tests.stress.growth import grown_calls
from warpkiln._check.descriptions import OPS

pytestmark = [pytest.mark.gpu, pytest.mark.stress]


def workspace_bytes(op, call):
    torch.cuda.reset_peak_memory_stats()
    op.run(call)
    stats = torch.cuda.memory_stats()
    return stats["requested_bytes.all.peak"] - stats["requested_bytes.all.current"]


@pytest.mark.parametrize("name", OPS)
def test_the_workspace_grows_no_faster_than_the_work(name):
    op = OPS[name]
    for size, usual, grown in grown_calls(op):
        # A larger problem may get a kernel that first copies or quantises its activations.
        copy = grown["a"].nbytes if "a" in grown else 0
        assert workspace_bytes(op, grown) <= max(10 * workspace_bytes(op, usual), copy), size
