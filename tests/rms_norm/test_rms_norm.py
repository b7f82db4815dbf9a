"""`rms_norm` and `rms_norm_fp8`, beyond the generated calls that every op gets."""

import pytest
import torch
from torch.nn.functional import rms_norm, silu

import warpkiln as wk
from tests.support.devices import DEVICES
from tests.support.tensors import LAYOUTS, assert_same_bits, guarded, placed
from warpkiln._check.description import tensors_of
from warpkiln._check.descriptions import OPS
from warpkiln.ops._kernels import record_kernels

on_each_device = pytest.mark.parametrize("device", DEVICES)
FORMS = [{}, {"residual": True}, {"gate": True}, {"gate": True, "residual": True}]


def make(name, device, **pins):
    return OPS[name].example(0, device, **pins)


def check(name, call):
    verify = OPS[name].expect(call)
    OPS[name].run(call)
    verify(call)


def test_the_reference_is_torchs():
    x, residual, gate = torch.randn(3, 5, 96).unbind()
    weight, total = torch.randn(96), x + residual
    got = wk.reference.rms_norm(x, weight, 1e-5, residual=residual)
    torch.testing.assert_close(got, rms_norm(total, (96,), weight, 1e-5))
    assert_same_bits(residual, total)
    grouped = rms_norm((x * silu(gate)).view(5, 3, 32), (32,), eps=1e-6).view(5, 96) * weight
    torch.testing.assert_close(wk.reference.rms_norm(x, weight, gate=gate, group_size=32), grouped)


@on_each_device
@pytest.mark.parametrize("k", [1, 8, 72, 128, 320, 576, 2880, 16384, 16392])
def test_widths(device, k):
    for form in FORMS[:3]:
        check("rms_norm", make("rms_norm", device, m=2, k=k, **form))
    for by_row in (False, True):
        check("rms_norm_fp8", make("rms_norm_fp8", device, m=2, k=k, by_row=by_row))


@on_each_device
@pytest.mark.parametrize(("groups", "size"), [(8, 128), (3, 960), (5, 24), (2, 7)])
@pytest.mark.parametrize("by_row", [False, True])
def test_groups(device, groups, size, by_row):
    pins = {"m": 3, "k": groups * size, "groups": groups, "gate": True, "by_row": by_row}
    check("rms_norm_fp8", make("rms_norm_fp8", device, **pins))


@on_each_device
@pytest.mark.parametrize("form", FORMS, ids=str)
@pytest.mark.parametrize("k", [192, 1152])
def test_neither_the_layout_nor_the_batch_changes_a_bit(device, form, k):
    call = make("rms_norm", device, m=5, k=k, **form)
    del call["out"]

    def moved(move):
        return call | {name: move(tensor) for name, tensor in tensors_of(call).items()}

    expected = wk.rms_norm(**moved(torch.clone))
    for layout in LAYOUTS:
        out = guarded(expected.shape, expected.dtype, device, layout)
        wk.rms_norm(**moved(lambda tensor, layout=layout: placed(tensor, layout)), out=out.tensor)
        assert_same_bits(out.tensor, expected)
        out.assert_bands_intact()
    alone = moved(lambda tensor: tensor[3].clone() if tensor.dim() == 2 else tensor)
    assert_same_bits(wk.rms_norm(**alone), expected[3])


@pytest.mark.gpu
def test_heads_sliced_from_a_projection_take_the_fast_kernel():
    call = make("rms_norm", "cuda", m=7, k=768)
    call["x"] = call["x"][:, :512].view(7, 4, 128)
    call |= {"weight": call["weight"][:128], "out": torch.empty_like(call["x"])}
    with record_kernels() as launches:
        check("rms_norm", call)
    assert launches == {("rms_norm", "resident"): 1}


@on_each_device
def test_zeros_stay_zeros_and_a_nan_keeps_to_its_group(device):
    x = torch.zeros(2, 256, dtype=torch.bfloat16, device=device)
    x[1, 130] = torch.nan
    q, scale = wk.rms_norm_fp8(x, None, group_size=128)
    assert scale.nan_to_num(-1).tolist() == [[1, 1], [1, -1]]
    assert not q.float().flatten()[:384].any() and q.float()[1, 128:].isnan().all()


@pytest.mark.gpu
def test_offsets_past_32_bits():
    x = torch.zeros(524416, 4096, dtype=torch.bfloat16, device="cuda")
    x[-2:].normal_()
    for got, expected in zip(wk.rms_norm_fp8(x, None), wk.rms_norm_fp8(x[-2:], None), strict=True):
        assert_same_bits(got[-2:], expected)


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"group_size": 48}, ValueError, "group_size is 48, expected a divisor of K = 64"),
        ({"group_size": 0}, ValueError, "group_size is 0"),
        ({"group_size": 2.0}, TypeError, "group_size is a float, expected an int"),
        ({"eps": -1.0}, ValueError, "eps is -1"),
        ({"eps": None}, TypeError, "eps is a NoneType, expected a float"),
        ({"weight": torch.ones(32)}, ValueError, r"weight has shape \(32,?\)"),
        ({"x": torch.tensor(1.0)}, ValueError, r"x has shape \(\), expected \(..., K\)"),
        ({"block": (128, 128)}, ValueError, r"expected \(1, 128\) or \(1, None\)"),
    ],
)
def test_errors(changes, error, message):
    with pytest.raises(error, match=message):
        wk.rms_norm_fp8(**{"x": torch.ones(2, 64), "weight": None, **changes})


def test_the_residual_cannot_be_x():
    x = torch.ones(2, 64)
    with pytest.raises(ValueError, match="residual overlaps x"):
        wk.rms_norm(x, None, residual=x)
