"""`route`, beyond the generated calls that every op gets."""

import pytest
import torch

import warpkiln as wk
from tests.support.devices import DEVICES
from tests.support.tensors import LAYOUTS, assert_same_bits, placed
from warpkiln._check.descriptions import OPS

ROUTE = OPS["route"]
on_each_device = pytest.mark.parametrize("device", DEVICES)
INF, NAN = torch.inf, torch.nan


def ids_of(rows, topk, device, **options):
    return wk.route(torch.tensor(rows, device=device), topk, **options)[0].tolist()


@on_each_device
@pytest.mark.parametrize("width", [1, 8, 33, 128, 129, 256, 384, 513, 1024])
@pytest.mark.parametrize("scoring", ["softmax", "sigmoid"])
def test_sizes(device, width, scoring):
    for form in ({}, {"bias": True, "groups": 3, "topk_groups": 2}, {"groups": 32, "bias": True}):
        call = ROUTE.example(0, device, m=3, width=width, scoring=scoring, **form)
        verify = ROUTE.expect(call)
        ROUTE.run(call)
        verify(call)


@on_each_device
def test_softmax_then_topk_as_models_write_it(device):
    logits = torch.randn(2, 3, 60, generator=torch.Generator().manual_seed(0)).to(device)
    top = logits.softmax(-1).topk(4)
    ids, weights = wk.route(logits, 4, renormalize=False)
    assert ids.dtype == torch.int32 and torch.equal(ids.long(), top.indices)
    torch.testing.assert_close(weights, top.values)
    torch.testing.assert_close(wk.route(logits, 4, scale=2)[1], 2 * top.values.log().softmax(-1))


@on_each_device
def test_a_bias_shifts_the_choice_and_not_the_weights(device):
    logits = torch.tensor([[2.0, 0, 1]], device=device)
    bias = torch.tensor([0, 1.0, 0], device=device)
    ids, weights = wk.route(logits, 2, scoring="sigmoid", bias=bias, renormalize=False)
    assert ids.tolist() == [[1, 0]]
    torch.testing.assert_close(weights, logits[:, [1, 0]].sigmoid())


@on_each_device
def test_a_group_counts_as_its_best_expert_or_with_a_bias_its_best_two(device):
    rows, options = [[3.0, -9, 1, 2]], {"scoring": "sigmoid", "groups": 2, "topk_groups": 1}
    assert ids_of(rows, 2, device, **options) == [[0, 1]]
    for shift in (0.0, -5.0):  # A closed expert loses even to one of negative merit.
        bias = torch.full((4,), shift, device=device)
        assert ids_of(rows, 2, device, bias=bias, **options) == [[3, 2]]


@on_each_device
def test_ties_go_to_the_lower_id(device):
    assert ids_of([[0.0] * 70], 40, device) == [list(range(40))]
    assert ids_of([[-1, -0.0, 0.0, -0.0]], 3, device) == [[1, 2, 3]]
    assert ids_of([[0.0] * 64], 3, device, groups=32, topk_groups=2) == [[0, 1, 2]]
    assert ids_of([[40.0, 50, 60]], 2, device, scoring="sigmoid") == [[2, 1]]  # All scores are 1.


@on_each_device
def test_padding_rows_get_no_expert(device):
    logits = torch.randn(2, 5, 40, device=device)
    padding = torch.rand(5, 2, device=device).T[..., None] < 0.5
    ids, weights = wk.route(logits, 4)
    got_ids, got_weights = wk.route(logits, 4, padding=padding)
    assert torch.equal(got_ids, ids.masked_fill(padding, -1))
    assert_same_bits(got_weights, weights)


@on_each_device
def test_masked_and_poisoned_rows_get_ids_in_range(device):
    rows = [[-INF, 1, -INF, 1], [NAN] * 4, [NAN, -INF, NAN, 0], [1, INF, 2, 3]]
    ids, weights = wk.route(torch.tensor(rows, device=device), 3)
    assert ids.tolist() == [[1, 3, 0], [0, 1, 2], [3, 0, 1], [1, 3, 2]]
    assert weights[0].tolist() == [0.5, 0.5, 0] and weights[1:].isnan().all()
    bias = torch.zeros(4, device=device)
    assert ids_of(rows[1:2], 2, device, bias=bias, groups=2, topk_groups=1) == [[0, 1]]


@on_each_device
@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(device, layout):
    logits, bias = torch.randn(3, 2, 40, device=device).half(), torch.rand(40, device=device)
    got = wk.route(placed(logits, layout), 5, bias=placed(bias, layout))
    for result, expected in zip(got, wk.route(logits, 5, bias=bias), strict=True):
        assert_same_bits(result, expected)


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"topk": 0}, ValueError, "topk is 0, expected 1 to"),
        ({"topk": 13}, ValueError, "topk is 13, expected 1 to"),
        ({"topk": 2.0}, TypeError, "topk is a float, expected an int"),
        ({"groups": 4, "topk_groups": 1}, ValueError, "topk is 4, expected 1 to 3"),
        ({"groups": 5, "topk_groups": 1}, ValueError, "groups is 5, expected a divisor of E = 12"),
        ({"groups": 2, "topk_groups": 3}, ValueError, "topk_groups is 3, expected 1 to"),
        ({"groups": 2}, ValueError, "topk_groups is None"),
        ({"scoring": "relu"}, ValueError, "scoring is 'relu'"),
        ({"scale": NAN}, ValueError, "scale is nan"),
        ({"logits": torch.ones(1, 1025)}, ValueError, "1025 experts, expected 1 to 1024"),
    ],
)
def test_errors(changes, error, message):
    with pytest.raises(error, match=message):
        wk.route(**{"logits": torch.ones(2, 12), "topk": 4, **changes})
