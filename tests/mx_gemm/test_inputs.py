"""The formats, layouts and sizes that a caller may bring, through the planner's choice."""

import random
from dataclasses import replace

import pytest
import torch

import warpkiln as wk
from tests.support.devices import DEVICES
from tests.support.mx import FLOATS, FORMATS, MxGemm
from tests.support.tensors import LAYOUTS, assert_same_bits, guarded

pytestmark = pytest.mark.parametrize("device", DEVICES)

ACTIVATIONS = [*FORMATS, torch.bfloat16, torch.float16]
E8M0 = torch.float8_e8m0fnu


def test_a_product_worked_by_hand(device):
    a = torch.arange(64, device=device).bfloat16()[None]
    b = torch.zeros(2, 32, dtype=torch.uint8, device=device)
    b[0, 1], b[0, 16], b[1, 31] = 0x72, 0x09, 0xF0  # (1, 6), (-0.5, 0) and (0, -6).
    b_scale = torch.tensor([[128, 125], [0, 127]], dtype=torch.uint8, device=device)
    bias, acc = torch.tensor([1.0, 2.0], device=device), torch.tensor([[10.0, 20.0]], device=device)
    y = wk.mx_gemm(a, b, None, b_scale, b_format="e2m1", bias=bias, acc=acc)
    assert y.tolist() == [[(2 * 1 + 3 * 6) * 2 - 32 * 0.5 / 4 + 11, -63 * 6 + 22]]


@pytest.mark.parametrize("a", ACTIVATIONS, ids=str)
@pytest.mark.parametrize("b", FORMATS)
def test_each_pair_with_and_without_scales(device, a, b):
    problem = MxGemm.random(19, 72, 192, device, a=a, b=b, acc=True)
    for absent in ([], ["a_scale"], ["b_scale"], ["a_scale", "b_scale"]):
        replace(problem, **dict.fromkeys(absent)).check()


@pytest.mark.parametrize("a", ACTIVATIONS, ids=str)
def test_default_output_dtype(device, a):
    problem = MxGemm.random(3, 16, 64, device, a=a)
    y = problem.run()
    assert y.dtype == (torch.float16 if a == torch.float16 else torch.bfloat16)
    problem.assert_result(y)


@pytest.mark.parametrize(
    ("format", "dtype"),
    [("e2m1", torch.float4_e2m1fn_x2), ("e4m3", torch.float8_e4m3fn), ("e5m2", torch.float8_e5m2)],
)
def test_bytes_and_typed_tensors_agree(device, format, dtype):
    problem = MxGemm.random(5, 24, 96, device, a=format, b=format)
    a, b, a_scale, b_scale = problem.a, problem.b, problem.a_scale, problem.b_scale
    as_bytes = replace(problem, a=a.view(torch.uint8), b=b.view(torch.uint8))
    typed = wk.mx_gemm(a.view(dtype), b.view(dtype), a_scale.view(E8M0), b_scale.view(E8M0))
    assert_same_bits(typed, as_bytes.run())


@pytest.mark.parametrize("side", ["a_scale", "b_scale"])
def test_ends_of_e8m0(device, side):
    fours = torch.full((3, 16), 0x66, dtype=torch.uint8, device=device)
    scales = {"a_scale": None, "b_scale": None}
    scales[side] = torch.tensor([[0], [134], [255]], dtype=torch.uint8, device=device)
    y = MxGemm(fours, fours, **scales, a_format="e2m1").run(out_dtype=torch.float32)
    got = (y[:, 0] if side == "a_scale" else y[0]).tolist()
    assert got[:2] == [512 * 2.0**-127, 512 * 2.0**7]
    assert y.isnan().sum() == 3
    assert got[2] != got[2]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("a", ["e2m1", torch.bfloat16, torch.float16], ids=str)
def test_layouts(device, layout, a):
    problem = MxGemm.random((2, 5), 40, 96, device, a=a, bias=True, acc=True)
    truth = problem.truth()
    for name in ["a", "b", "a_scale", "b_scale", "bias", "acc"]:
        problem.placed(**{name: layout}).check(truth=truth)
    problem.check(out_layout=layout, truth=truth)


def test_broadcast_inputs(device):
    problem = MxGemm.random(6, 40, 96, device, bias=True, acc=True)
    for name in ["a", "b", "b_scale", "bias", "acc"]:
        tensor = getattr(problem, name)
        replace(problem, **{name: tensor[:1].expand_as(tensor)}).check()


@pytest.mark.parametrize("layout", ["contiguous", "padded", "transposed"])
@pytest.mark.parametrize("dtype", FLOATS)
def test_acc_may_be_out(device, layout, dtype):
    problem = MxGemm.random((2, 9), 72, 1024, device, acc=True)
    problem = replace(problem, acc=problem.acc.to(dtype)).placed(acc=layout)
    truth = problem.truth()
    problem.assert_result(problem.run(out=problem.acc), truth=truth)


@pytest.mark.parametrize("a", ["e2m1", torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize(
    ("rows", "n", "k"),
    [(0, 8, 32), ((2, 0), 8, 32), (3, 0, 32), (3, 8, 0), ((), 8, 32), (1, 1, 32)],
)
def test_empty_and_tiny(device, a, rows, n, k):
    MxGemm.random(rows, n, k, device, a=a, bias=True, acc=True).check()


@pytest.mark.parametrize("seed", range(20))
def test_generated_calls(device, seed):
    pick = random.Random(seed)
    m, n, k = pick.choice([1, 3, 33, 100, 257]), pick.randint(1, 600), 32 * pick.randint(1, 40)
    options = {"a": pick.choice(ACTIVATIONS), "b": pick.choice(FORMATS), "seed": seed}
    if pick.random() < 0.4:
        options["offsets"] = sorted(pick.randint(0, m) for _ in range(pick.randint(1, 5)))
    problem = MxGemm.random(m, n, k, device, bias=seed % 2, acc=seed % 3, **options)
    layouts = {name: pick.choice(LAYOUTS) for name in ["a", "a_scale", "b_scale", "bias", "acc"]}
    problem.placed(**layouts).check(out_dtype=pick.choice(FLOATS), out_layout=pick.choice(LAYOUTS))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_packed_weights(device, layout):
    problem = MxGemm.random(5, 40, 96, device)
    packed = wk.pack_mx(problem.placed(b=layout).b, problem.b_scale, "e2m1")
    out = guarded((5, 40), torch.float32, device)
    assert_same_bits(wk.mx_gemm(problem.a, packed, None, None, out=out.tensor), problem.check())


def test_packing_shares_memory(device):
    problem = MxGemm.random(1, 40, 96, device)
    assert wk.pack_mx(problem.b, problem.b_scale, "e2m1").data is problem.b


def test_packed_weights_compile(device):
    problem = MxGemm.random(5, 40, 96, device)
    packed = wk.pack_mx(problem.b, problem.b_scale, "e2m1")
    compiled = torch.compile(wk.mx_gemm, backend="aot_eager", fullgraph=True)
    assert_same_bits(compiled(problem.a, packed, None, None), problem.run())
