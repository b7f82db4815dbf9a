"""Prompts by the conventions of mamba_ssm and causal_conv1d, against their recurrences."""

import pytest
import torch
from torch.nn.functional import conv1d, pad, silu, softplus

from tests.compat.sides import assert_same_signature, on_both_sides
from tests.support.devices import DEVICES
from warpkiln.compat import causal_conv1d, mamba_ssm

CHUNKED = "mamba_ssm.ops.triton.ssd_combined"
both_chunked_scans = on_both_sides("warpkiln.compat.mamba_ssm", CHUNKED)
both_convolutions = on_both_sides("warpkiln.compat.causal_conv1d", "causal_conv1d")
LABELS = [0] * 30 + [1] * 1 + [2] * 39


def random(device, dtype=torch.float32, **shapes):
    torch.manual_seed(0)
    return {name: torch.randn(shape).to(device, dtype) for name, shape in shapes.items()}


def assert_close(got, want, share=2**-6):
    assert got.shape == want.shape
    assert (got.cpu() - want).norm() <= share * want.norm()


def recur(state, x, step, A, B, C):
    """Tokens come first, and all broadcast to (tokens, ..., dim, dstate)."""
    outputs = []
    for x_t, step_t, B_t, C_t in zip(x, step, B, C, strict=True):
        state = state * torch.exp(step_t * A) + step_t * x_t * B_t
        outputs.append((state * C_t).sum(-1))
    return torch.stack(outputs), state


def mamba2(device, batch):
    lead = (batch, len(LABELS))
    sizes = {"x": (4, 32), "z": (4, 32), "dt": (4,), "B": (2, 64), "C": (2, 64)}
    call = random(device, torch.bfloat16, **{n: (*lead, *size) for n, size in sizes.items()})
    call |= random(device, A=(4,), D=(4,), dt_bias=(4,))
    return call | {"A": -call["A"].abs() / 8, "chunk_size": 64, "dt_softplus": True}


def mamba2_exact(call, row, tokens, state=0):
    x, z, dt, B, C = (call[name][row, tokens].double().cpu() for name in ("x", "z", "dt", "B", "C"))
    A, D, bias = (call[name].double().cpu() for name in ("A", "D", "dt_bias"))
    step = softplus(dt + bias).clamp(*call.get("dt_limit", (0, None)))[..., None, None]
    B, C = (tensor.repeat_interleave(2, 1)[:, :, None] for tensor in (B, C))
    y, state = recur(state, x[..., None], step, A[:, None, None], B, C)
    return (y + D[:, None] * x) * silu(z), state


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("ours", "module"),
    [
        (mamba_ssm.mamba_chunk_scan_combined, CHUNKED),
        (mamba_ssm.selective_scan_fn, "mamba_ssm.ops.selective_scan_interface"),
        (causal_conv1d.causal_conv1d_fn, "causal_conv1d"),
    ],
)
def test_signatures(ours, module):
    assert_same_signature(ours, getattr(pytest.importorskip(module), ours.__name__))


@both_chunked_scans
def test_chunked_scan_from_initial_states(library, device):
    call = mamba2(device, 2) | random(device, initial_states=(2, 4, 32, 64))
    call["dt_limit"] = (0.1, 0.9)
    initial = call["initial_states"].double().cpu()
    out, final = library.mamba_chunk_scan_combined(**call, return_final_states=True)
    assert (out.dtype, final.dtype) == (torch.bfloat16, torch.float32)
    assert torch.equal(call["initial_states"].double().cpu(), initial)
    for row in range(2):
        want = mamba2_exact(call, row, slice(None), initial[row])
        assert_close(out[row], want[0])
        assert_close(final[row], want[1])


@both_chunked_scans
def test_chunked_scan_of_packed_sequences(library, device):
    call, offsets = mamba2(device, 1), [0, 30, 31, 70]
    for name, values in (("seq_idx", [LABELS]), ("cu_seqlens", offsets)):
        call[name] = torch.tensor(values, device=device, dtype=torch.int32)
    out, states = library.mamba_chunk_scan_combined(**call, return_varlen_states=True)
    for i, state in enumerate(states):
        own = slice(*offsets[i : i + 2])
        want = mamba2_exact(call, 0, own)
        assert_close(out[0, own], want[0])
        assert_close(state, want[1])


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("shape", [(2, 16, 40), (2, 3, 16, 40), (12, 16)], ids=str)
def test_mamba1_scan(device, shape):
    call = random(device, u=(2, 12, 40), delta=(2, 12, 40), z=(2, 12, 40), B=shape, C=(2, 16, 40))
    call |= random(device, A=(12, 16), D=(12,), delta_bias=(12,))
    call["A"] = -call["A"].abs()
    out, last = mamba_ssm.selective_scan_fn(**call, delta_softplus=True, return_last_state=True)

    u, delta, z, B, C, A, D, bias = (tensor.double().cpu() for tensor in call.values())
    if B.dim() == 2:
        B = B[None, :, :, None].expand(2, -1, -1, 40)
    B = B[:, None] if B.dim() == 3 else B.repeat_interleave(12 // B.shape[1], 1)
    step = softplus(delta + bias[:, None])
    x, step, B, C = (t.movedim(-1, 0) for t in (u[:, :, None], step[:, :, None], B, C[:, None]))
    y, state = recur(0, x, step, A, B, C)
    assert_close(out, (y.movedim(0, -1) + D[:, None] * u) * silu(z), 1e-5)
    assert_close(last, state, 1e-5)


def convolve(call, padded):
    weight, bias = call["weight"].double().cpu(), call["bias"].double().cpu()
    return silu(conv1d(padded.double().cpu(), weight[:, None], bias, groups=len(weight)))


def convolution(device):
    call = random(device, x=(2, len(LABELS), 16), weight=(16, 4), bias=(16,))
    return call | {"x": call["x"].mT, "activation": "silu"}


@both_convolutions
def test_convolution_from_initial_states(library, device):
    call, initial = convolution(device), random(device, state=(2, 3, 16))["state"].mT
    inputs = torch.cat([initial, call["x"]], -1)
    out, final = library.causal_conv1d_fn(**call, initial_states=initial, return_final_states=True)
    assert_close(out, convolve(call, inputs), 1e-5)
    assert torch.equal(final, inputs[..., -3:]) and torch.equal(initial, inputs[..., :3])


@both_convolutions
def test_convolution_of_packed_sequences(library, device):
    call, labels = convolution(device), torch.tensor([LABELS] * 2, device=device, dtype=torch.int32)
    parts = [convolve(call, pad(part, (3, 0))) for part in call["x"].split([30, 1, 39], -1)]
    assert_close(library.causal_conv1d_fn(**call, seq_idx=labels), torch.cat(parts, -1), 1e-5)


def test_errors_name_the_callers_argument():
    call = mamba2("cpu", 1)
    with pytest.raises(ValueError, match="initial_states has shape"):
        mamba_ssm.mamba_chunk_scan_combined(**call, initial_states=torch.zeros(4, 32, 64))
    with pytest.raises(ValueError, match="seq_idx has shape"):
        causal_conv1d.causal_conv1d_fn(**convolution("cpu"), seq_idx=torch.zeros(1, 3))
