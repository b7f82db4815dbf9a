import torch

from warpkiln import _C
from warpkiln._check import attention_bounds, back_ends
from warpkiln._check.description import Call, Description, by_position
from warpkiln._check.draws import FLOATS, HALVES, Draw


def _make(draw: Draw) -> Call:
    batch, context = draw.size("batch", 12), draw.size("context", 3000, least=1)
    kv_heads = draw.option("kv_heads", [2, 1, 3])
    heads = kv_heads * draw.option("group", [4, 1, 2, 7, 8, 16, 20])
    dim = draw.option("head_dim", [128, 128, 64, 64, 256, 80, 96, 30])
    page_size = draw.option("page_size", [16, 16, 1, 5, 64, 256])
    dtype = draw.option("dtype", HALVES * 3 + FLOATS)
    max_pages = -(-context // page_size)
    pages = batch * max_pages + 1
    lengths = [draw.contents.choice([context, length]) for length in draw.rising(batch, context)]
    table = draw.contents.sample(range(pages), pages - 1)
    shapes = {"q": (batch, heads, dim), "k": (batch, kv_heads, dim), "v": (batch, kv_heads, dim)}
    call: Call = {name: draw.normal(*shape, dtype=dtype) for name, shape in shapes.items()}
    for name in ("k_cache", "v_cache"):
        call[name] = draw.normal(pages, page_size, kv_heads, dim, dtype=dtype)
    call["block_table"] = draw.indices(table, pages, (batch, max_pages))
    call["seq_lens"] = draw.indices(lengths, max_pages * page_size + 1)

    other = draw.option("other_dtype", [dtype, dtype, torch.float32, *FLOATS])
    if draw.flag("norms", 0.6):
        call |= {name: (1 + draw.normal(dim) / 4).to(other) for name in ("q_norm", "k_norm")}
    if half := int(dim * draw.option("rotary_share", [1, 1, 0, 0.5, 0.25])) // 2:
        angles = 7 * draw.uniform(context, half)
        call["cos_sin"] = torch.cat([angles.cos(), angles.sin()], 1).to(other)
    if draw.flag("sinks", 0.3):
        call["sinks"] = (3 * draw.normal(heads)).to(other)
    call["window"] = draw.option("window", [None, None, None, 1, 37, 128])
    call["scale"] = draw.option("scale", [None, None, 0.5])
    return call | {"eps": 1e-6, "out": draw.output(shapes["q"], dtype)}


def _plans(call: Call, facts: _C.DeviceFacts) -> list[tuple[str, float]]:
    return _C.decode_attention_plans(facts, *by_position("decode_attention", call))


DESCRIPTION = Description(
    name="decode_attention",
    make=_make,
    examples=[
        {"batch": 3, "context": 100, "norms": True},
        {"batch": 1, "context": 700, "kv_heads": 1, "group": 20, "dtype": torch.float16},
        {"batch": 2, "context": 50, "head_dim": 256, "group": 2, "rotary_share": 0.25},
        {"batch": 2, "context": 40, "head_dim": 30, "page_size": 5, "dtype": torch.float32},
        {"batch": 3, "context": 60, "head_dim": 64, "group": 8, "sinks": True, "window": 37},
    ],
    expect=attention_bounds.expect,
    back_ends=back_ends.generic(amd=back_ends.EMULATED)
    | dict.fromkeys(("sm_80", "sm_100", "sm_120"), back_ends.MMA_SYNC)
    | {"sm_90": back_ends.BackEnd("cp.async, mma.sync and clusters", back_ends.ON_H100)},
    poisonable=("q", "k", "v", "k_cache", "v_cache"),
    states=("k_cache", "v_cache"),
    elastic=("block_table",),
    plans=_plans,
)
