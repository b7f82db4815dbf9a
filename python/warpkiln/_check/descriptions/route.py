import torch

from warpkiln import reference
from warpkiln._check import back_ends, bounds
from warpkiln._check.description import Call, Description, Verifier, by_position
from warpkiln._check.draws import FLOATS, Draw
from warpkiln.reference._route import group_merits, scores_and_merits, weigh

_RELATIVE, _ABSOLUTE = 2**-15, 2**-58  # Of a weight, the second before `scale`.
_NEAR_TIE = 2**-18  # Of 1 + max |bias|.


def _make(draw: Draw) -> Call:
    groups = draw.option("groups", [1, 1, 1, 2, 3, 8, 32])
    size = max(min(draw.size("width", 1024, least=1), 1024) // groups, 1)
    topk_groups = min(draw.option("topk_groups", [4, 1, 2]), groups)
    topk = min(draw.option("chosen", [8, 1, 2, 6, 22, 40]), size * topk_groups)
    lead = draw.leading(draw.size("m", 2000))
    logits = (3 * draw.normal(*lead, groups * size)).to(draw.option("dtype", FLOATS))
    call: Call = {"logits": logits, "topk": topk}
    if draw.flag("bias", 0.4):
        call["bias"] = (draw.normal(groups * size) / 4).to(draw.option("bias_dtype", FLOATS[::-1]))
    if draw.flag("padding", 0.3):
        call["padding"] = draw.uniform(*lead, 1) < 0.4
    if groups > 1:
        call |= {"groups": groups, "topk_groups": topk_groups}
    return call | {
        "scoring": draw.option("scoring", ["softmax", "sigmoid"]),
        "renormalize": draw.option("renormalize", [True, False]),
        "scale": draw.option("scale", [1.0, 2.5]),
        "ids": draw.output((*lead, topk), torch.int32),
        "weights": draw.output((*lead, topk), torch.float32),
    }


def _expect(call: Call) -> Verifier:
    logits, bias, groups = call["logits"], call.get("bias"), call.get("groups") or 1
    others = ("ids", "weights", "padding")
    best, _ = reference.route(**{n: v for n, v in call.items() if n not in others})
    padding = call.get("padding")
    skipped = (
        torch.zeros_like(best, dtype=torch.bool) if padding is None else padding.expand_as(best)
    )
    scores, merits = scores_and_merits(logits, call["scoring"], bias)
    near = 0.0 if bias is None else _NEAR_TIE * (1 + float(bias.abs().max()))
    # With a bias, merits that are all but equal may be ordered either way.
    ranked = group_merits(merits, groups, bias is not None).sort(descending=True).values
    last = call.get("topk_groups") or 1
    open_question = (-ranked[..., last - 1 : last + 1].diff() < 2 * near).any(-1, keepdim=True)

    def verify(after: Call) -> None:
        if (after["ids"][skipped] != -1).any():
            raise AssertionError("a padding token has an expert")
        ids = torch.where(skipped, best, after["ids"]).long()
        in_range = (ids >= 0) & (ids < logits.shape[-1])
        if not in_range.all() or (ids.sort().values.diff() == 0).any():
            raise AssertionError("a token's ids are out of range, or repeated")
        ties = (merits.gather(-1, ids) - merits.gather(-1, best.long())).abs() < near
        bounds.assert_identical(torch.where(ties | open_question, best, ids.int()), best)
        exact = weigh(scores, ids, call["renormalize"], call["scale"])
        error = _RELATIVE * exact.abs() + _ABSOLUTE * abs(call["scale"])
        bounds.assert_result(
            after["weights"].masked_fill(skipped, 0),
            exact.masked_fill(skipped, 0),
            error.masked_fill(skipped, 0),
        )

    return verify


DESCRIPTION = Description(
    name="route",
    make=_make,
    examples=[
        {"m": 5, "width": 128},
        {"m": 3, "width": 60, "chosen": 6, "renormalize": False, "dtype": torch.float16},
        {"m": 4, "width": 1024, "chosen": 40, "groups": 32, "padding": True},
        {"m": 7, "width": 256, "scoring": "sigmoid", "bias": True, "groups": 8, "scale": 2.5},
    ],
    expect=_expect,
    back_ends=back_ends.generic(hopper=back_ends.ON_H100, amd=back_ends.EMULATED),
    poisonable=("logits",),
    outputs=("ids", "weights"),
    elastic=("logits",),
    into=lambda **call: torch.ops.warpkiln.route(
        *by_position("route", call, sigmoid=call["scoring"] == "sigmoid")
    ),
)
