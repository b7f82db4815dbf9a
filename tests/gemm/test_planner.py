"""The planner's choices on Hopper, which need not be present."""

import random

import pytest
import torch

from tests.support.devices import A100, H20, H100
from tests.support.gemm import Product
from warpkiln import _C

pytestmark = pytest.mark.skipif("sm_90a" not in _C.ARCHS, reason="not built for sm_90a")
both_directions = pytest.mark.parametrize("trans_b", [True, False])


def choice(m, n, k, trans_b=True, device=H100, batch=()):
    a, b = (
        torch.empty(*batch, *s, dtype=torch.half) for s in ((m, k), (n, k) if trans_b else (k, n))
    )
    plans = Product(a, b, trans_b).plans(device)
    return min(plans, key=plans.get)


@both_directions
def test_few_rows_stream_the_weights_once(trans_b):
    for m in (1, 16):
        assert choice(m, 4096, 2048, trans_b).startswith("sm90_stream_16:")
        assert choice(m, 4096, 7168, trans_b).startswith(("sm90_stream_16:", "sm90_tile_64x"))
        assert "splits=1," not in choice(m, 576, 7168, trans_b)


@both_directions
def test_many_rows_take_wide_tiles_that_fill_the_gpu(trans_b):
    assert choice(4096, 4096, 4096, trans_b).startswith("sm90_tile_128x256:")
    assert choice(4096, 576, 7168, trans_b).startswith("sm90_tile_128x1")


@both_directions
def test_a_batch_that_shares_b_is_planned_as_one_product(trans_b):
    a, b = (torch.empty(shape, dtype=torch.half) for shape in ((256, 4, 1024), (1024, 1024)))
    shared = Product(a, b.expand(256, -1, -1), trans_b).plans(H100)
    assert shared == Product(a.flatten(0, 1), b, trans_b).plans(H100)


def test_other_gpus_get_no_hopper_kernel():
    assert not choice(64, 256, 256, device=A100).startswith(("sm90", "cuinfer"))


@pytest.mark.parametrize("device", [H100, H20])
def test_every_size_has_a_hopper_kernel(device):
    rng = random.Random(0)
    for _ in range(300):
        m, n, k = (int(2 ** rng.uniform(0, 13)) for _ in range(3))
        batch = rng.choice([(), (), (7,)])
        label = choice(m, n, k, rng.random() < 0.5, device, batch)
        assert label.startswith("sm90") or ((n % 8 or k % 8) and "gathers" in label)


def test_weights_along_n_get_no_narrow_tile_that_splits_a_box():
    for m, n, k in ((512, 2880, 2880), (4096, 576, 7168)):
        assert not choice(m, n, k, False).startswith(("sm90_tile_128x96:", "sm90_tile_128x144:"))
