"""A whole mixture-of-experts layer."""

from typing import Any

from torch import Tensor

from warpkiln import _C, reference
from warpkiln.ops._dispatch import define_op, require_tensor

_KEYWORDS: tuple[str, ...] = (
    "up_bias",
    "down_bias",
    "format",
    "activation",
    "swiglu_alpha",
    "swiglu_limit",
)
_KEYWORDS += ("expert_map", "acc", "batch_invariant")


def _on_cpu(*args: Any) -> None:
    out, keywords = args[7], dict(zip(_KEYWORDS, args[8:-4], strict=True))
    keywords["w_up_global_scale"], keywords["w_down_global_scale"] = args[-2:]
    out.copy_(reference.moe(*args[:7], **keywords))


# Inductor passes arguments that have defaults by name, and `kernel` is a name of its own.
_moe = define_op(
    "moe(Tensor x, Tensor w_up, Tensor? w_up_scale, Tensor w_down, Tensor? w_down_scale,"
    " Tensor topk_ids, Tensor topk_weights, Tensor(a!) out, Tensor? up_bias, Tensor? down_bias,"
    " str format, str activation, float swiglu_alpha, float swiglu_limit,"
    " Tensor? expert_map=None, Tensor? acc=None, bool batch_invariant=False,"
    " bool constant_weights=False, str? variant=None, Tensor? w_up_global_scale=None,"
    " Tensor? w_down_global_scale=None) -> ()",
    _C.moe,
    _on_cpu,
)


def moe(
    x: Tensor,
    w_up: Tensor,
    w_up_scale: Tensor | None,
    w_down: Tensor,
    w_down_scale: Tensor | None,
    topk_ids: Tensor,
    topk_weights: Tensor,
    *,
    format: str = "fp8",
    w_up_global_scale: Tensor | None = None,
    w_down_global_scale: Tensor | None = None,
    up_bias: Tensor | None = None,
    down_bias: Tensor | None = None,
    activation: str = "silu",
    swiglu_alpha: float = 1.702,
    swiglu_limit: float = 7.0,
    expert_map: Tensor | None = None,
    acc: Tensor | None = None,
    out: Tensor | None = None,
    batch_invariant: bool = False,
    constant_weights: bool = False,
    kernel: str | None = None,
) -> Tensor:
    """Send each token through its experts, and add their weighted results.

    Args:
        x: `(..., hidden)` in bfloat16 or float16. The result is like it.
        w_up: `(E, 2 * inner, hidden)`, with scales as `fp8_grouped_gemm` or `mx_gemm` takes them.
        w_down: `(E, hidden, inner)`, likewise.
        topk_ids: `(..., topk)` in int32 or int64. An id outside `0..E-1`, such as -1, is skipped.
        topk_weights: `(..., topk)`.
        format: `"fp8"`, `"nvfp4"`, or the weights' MX format: `"e2m1"`, `"e4m3"` or `"e5m2"`.
        w_up_global_scale: NVFP4's float32 factor: one value, `(E,)` or `(E, 2 * inner)`.
        w_down_global_scale: Likewise: one value, `(E,)` or `(E, hidden)`.
        up_bias: `(E, 2 * inner)`.
        down_bias: `(E, hidden)`.
        activation: `"silu"` is `silu(gate) * up`, with the gate rows of `w_up` first, and
            `"gelu_tanh"` is its like. `"gpt_oss"` has gate and up rows alternating, and is
            `(clamp(up, -limit, limit) + 1) * g * sigmoid(alpha * g)` with `g = min(gate, limit)`.
            `"relu2"` is `relu(up) ** 2`, and then `w_up` and `up_bias` have only `inner` rows.
        expert_map: `(all experts,)` in int32: each id's index in `w_up`, or -1 to skip it.
        acc: Is added to the result, such as a shared expert's or the residual. It may be `out`.
        batch_invariant: Gives a token the same bits whatever the number of tokens.
        constant_weights: Promises that no kernel still running writes the weights or their scales.
        kernel: One of `kernels("moe")`, in place of the planner's choice.
    """
    require_tensor("x", x)
    if out is None:
        out = x.new_empty(x.shape)
    weights = (w_up, w_up_scale, w_down, w_down_scale)
    layer = (up_bias, down_bias, format, activation, swiglu_alpha, swiglu_limit)
    options = (expert_map, acc, batch_invariant, constant_weights, kernel)
    factors = (w_up_global_scale, w_down_global_scale)
    _moe(x, *weights, topk_ids, topk_weights, out, *layer, *options, *factors)
    return out
