"""`decode_attention`, beyond the generated calls that every op gets."""

import pytest
import torch
from torch.nn.functional import rms_norm, scaled_dot_product_attention

import warpkiln as wk
from tests.support.devices import A100, DEVICES, H100
from tests.support.tensors import assert_same_bits, bits
from warpkiln import _C
from warpkiln._check.description import tensors_of
from warpkiln._check.descriptions import OPS

ATTENTION = OPS["decode_attention"]
on_each_device = pytest.mark.parametrize("device", DEVICES)


def make(device, lengths, **pins):
    pins = {"batch": len(lengths), "context": max(*lengths, 1), "norms": False, **pins}
    call = ATTENTION.example(0, device, **pins)
    return call | {"seq_lens": torch.tensor(lengths, dtype=torch.int32, device=device)}


def reading_only(call):
    return call | dict.fromkeys(("k", "v", "q_norm", "k_norm", "cos_sin"))


def copy_of(call):
    return call | {name: tensor.clone() for name, tensor in tensors_of(call).items()}


def on_cpu(call):
    return call | {name: tensor.cpu() for name, tensor in tensors_of(call).items()}


def check(call, every=1):
    """Under the schedules of every variant. Returns the planner's output."""
    verify, labels = ATTENTION.expect(on_cpu(call)), []
    if call["q"].is_cuda:
        schedules = ATTENTION.schedules(call, _C.device_facts(0))
        labels = [label for variant in schedules.values() for label in variant[::every]]
    for label in [*labels, None]:
        print("kernel", label)
        ATTENTION.run(ran := copy_of(call), label)
        verify(on_cpu(ran))
    return ran["out"]


def test_the_reference_is_a_models_attention():
    call = make("cpu", [9], norms=True, page_size=9, dtype=torch.float32, head_dim=16)
    cos, sin = (part.repeat(2) for part in call["cos_sin"][8].chunk(2))

    def prepared(name):
        x = rms_norm(call[name], (16,), call[f"{name}_norm"], 1e-6)
        return x * cos + torch.cat([-x[..., 8:], x[..., :8]], -1) * sin

    page = int(call["block_table"])
    keys = torch.cat([call["k_cache"][page, :8], prepared("k")]).transpose(0, 1)
    values = torch.cat([call["v_cache"][page, :8], call["v"]]).transpose(0, 1)
    query = prepared("q").transpose(0, 1)
    expected = scaled_dot_product_attention(query, keys, values, enable_gqa=True).transpose(0, 1)
    torch.testing.assert_close(wk.reference.decode_attention(**call), expected)
    torch.testing.assert_close(call["k_cache"][page], keys.transpose(0, 1))


@on_each_device
def test_a_window_counts_the_new_token_and_a_sink_has_no_value(device):
    call = reading_only(make(device, [7], page_size=7, window=3, sinks=True))
    call["q"].zero_()
    call["sinks"].zero_()
    call["v_cache"].copy_(torch.arange(7).view(1, 7, 1, 1))
    assert (check(call) == (4 + 5 + 6) / 4).all()


@on_each_device
def test_a_large_sink_leaves_float16_probabilities_their_bits(device):
    call = reading_only(make(device, [5], sinks=True, dtype=torch.float16))
    call["sinks"].fill_(17)
    call["v_cache"].mul_(4096)
    check(call)


@on_each_device
@pytest.mark.parametrize(
    "form",
    [
        {"norms": True},
        {"head_dim": 64, "group": 8, "sinks": True, "window": 37, "dtype": torch.float16},
        {"head_dim": 256, "group": 2, "norms": True, "other_dtype": torch.float32},
        {"head_dim": 96, "group": 1, "rotary_share": 0.5, "page_size": 5},
        {"head_dim": 64, "group": 20, "kv_heads": 1, "page_size": 1, "rotary_share": 0},
    ],
    ids=str,
)
def test_lengths_at_the_edges_of_tiles(device, form):
    call = make(device, [1, 16, 17, 0, 65], **form)
    check(call)
    check(reading_only(call))


@pytest.mark.gpu
@pytest.mark.parametrize(("dim", "group"), [(64, 8), (128, 4), (128, 16), (256, 7)])
def test_long_and_short_sequences_together(dim, group):
    pins = {"head_dim": dim, "group": group, "kv_heads": 1, "norms": True, "sinks": True}
    call = make("cuda", [2500, 130], **pins)
    check(call, every=3)
    call["block_table"] = call["block_table"].long()
    call["block_table"][0, 140:142] += 2**32
    check(reading_only(call) | {"window": 1000, "scale": 1.0}, every=5)


@pytest.mark.gpu
def test_every_token_counts_once():
    """With equal weights, one token lost among thousands would be inside the bound."""
    call = reading_only(make("cuda", [4099], page_size=4099, dtype=torch.float16))
    call["q"].zero_()
    at = torch.arange(4099, device="cuda")
    call["v_cache"].copy_((at[:, None] % 128 == at[:128]).view(1, 4099, 1, 128))
    for label, _ in ATTENTION.plans(call, _C.device_facts(0)):
        counts = (wk.decode_attention(**call, kernel=label).float() * 4099).round()
        assert (counts == 32 + (at[:128] < 3)).all(), label


@on_each_device
def test_nothing_past_the_end_or_before_the_window_is_used(device):
    lengths = [3, 33, 50]
    call = make(device, lengths, window=20)
    expected = wk.decode_attention(**copy_of(call))
    for row, length in zip(call["block_table"], lengths, strict=True):
        for at in set(range(64)) - set(range(length - 20, length - 1)):
            for name in ("k_cache", "v_cache"):
                call[name][row[at // 16], at % 16] = torch.nan
        row[-(-length // 16) :] = 2**31 - 1
    assert_same_bits(check(call), expected)


@on_each_device
def test_bad_pages_and_lengths_are_padding(device):
    call = make(device, [40, 40, 20, 0, -3, 49, 41], context=40, index_dtype=torch.int64)
    table = call["block_table"]
    table[0, 1], table[1, 2], table[2] = -1, 2**32 + table[1, 2], len(call["k_cache"])
    call["q"][2:] = torch.nan
    out = check(call)
    assert out[:2].isfinite().all() and out[:2].any() and not bits(out[2:]).any()


@on_each_device
def test_slices_of_one_projection_and_of_one_cache(device):
    call = make(device, [20, 5], norms=True)
    expected = wk.decode_attention(**copy_of(call))
    qkv = torch.cat([call[name] for name in "qkv"], 1)
    call |= dict(zip("qkv", qkv.split([8, 2, 2], 1), strict=True))
    for dim in (0, 1, 3):
        both = torch.stack([call["k_cache"], call["v_cache"]], dim)
        caches = dict(zip(("k_cache", "v_cache"), both.unbind(dim), strict=True))
        assert_same_bits(wk.decode_attention(**call | caches), expected)


@pytest.mark.gpu
def test_one_graph_serves_any_lengths():
    call = make("cuda", [3000, 3000], norms=True)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        wk.decode_attention(**call)
    for lengths in ([1, 3000], [700, 0], [64, 65]):
        call["seq_lens"].copy_(torch.tensor(lengths))
        verify = ATTENTION.expect(call)
        graph.replay()
        verify(call)


@pytest.mark.parametrize(
    ("batch", "window", "hopper", "ampere"),
    [
        (1, None, "4w8c", "4w8s"),
        (1, 128, "4w2c", "4w2s"),
        (4, None, "8w2c", "4w2s"),
        (16, None, "4w2c", "4w1s"),
    ],
)
@pytest.mark.skipif("sm_90" not in _C.ARCHS, reason="needs a build for Hopper")
def test_hopper_needs_one_launch(batch, window, hopper, ampere):
    call = make("cpu", [1] * batch, kv_heads=8, rotary_share=0, window=window)
    call["block_table"] = call["block_table"].expand(batch, 2048)
    for facts, expected in ((H100, hopper), (A100, ampere)):
        assert ATTENTION.schedules(call, facts)["sm80_mma"][0] == f"sm80_mma:{expected}"


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"v": None}, ValueError, "v is None, expected both k and v"),
        ({"k": None, "v": None}, ValueError, "expected the key that k_norm is for"),
        ({"window": 0}, ValueError, "window is 0, expected at least 1"),
        ({"scale": "1"}, TypeError, "scale is a str, expected a float"),
        ({"eps": -1.0}, ValueError, "eps is -1"),
        ({"cos_sin": torch.ones(4, 3)}, ValueError, "rotary_dim of 3, expected an even number"),
        ({"sinks": torch.ones(2)}, ValueError, r"sinks has shape \(2,?\), expected \(heads,\)"),
        ({"q": torch.ones(1, 8, 128)}, TypeError, "k_cache has dtype bfloat16, expected float32"),
        ({"q": torch.ones(1, 7, 128).bfloat16(), "out": None}, ValueError, "a divisor of q's 7"),
    ],
)
def test_errors(changes, error, message):
    with pytest.raises(error, match=message):
        wk.decode_attention(**make("cpu", [4], norms=True) | changes)
