import torch

import warpkiln as wk
from warpkiln import reference
from warpkiln._check import bounds, norms
from warpkiln._check.description import Call, Description, Verifier, by_position
from warpkiln._check.draws import Draw


def _make(draw: Draw) -> Call:
    call, by_row = norms.inputs(draw, least=1), draw.flag("by_row", 0.3)
    *lead, cols = shape = call["x"].shape
    return call | {
        "block": (1, None if by_row else 128),
        "out": draw.noise(shape, torch.float8_e4m3fn),
        "scale": draw.output((*lead, 1 if by_row else -(-cols // 128)), torch.float32),
    }


def _expect(call: Call) -> Verifier:
    """The bits of `rms_norm`, which must itself be within its bound, and then quantised."""
    plain = {name: value for name, value in call.items() if name not in ("block", "out", "scale")}
    plain = norms.with_own_residual(plain)
    verify_plain = norms.expect(plain)
    y = wk.rms_norm(**plain)
    q, scale = reference.quantize_fp8(y, (1, call["block"][1] or y.shape[-1]))

    def verify(after: Call) -> None:
        verify_plain(after | {"out": y})
        bounds.assert_identical(after["out"], q)
        bounds.assert_identical(after["scale"], scale)

    return verify


DESCRIPTION = Description(
    name="rms_norm_fp8",
    make=_make,
    examples=[*norms.EXAMPLES[:-1], {"m": 3, "k": 2880, "by_row": True}, norms.EXAMPLES[-1]],
    expect=_expect,
    back_ends=norms.BACK_ENDS,
    poisonable=norms.POISONABLE,
    outputs=("out", "scale"),
    states=("residual",),
    into=lambda **call: torch.ops.warpkiln.rms_norm_fp8(*by_position("rms_norm_fp8", call)),
    expects_on_device=True,
)
