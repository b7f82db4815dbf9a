"""The router of a mixture of experts."""

import torch
from torch import Tensor

from warpkiln import _C, reference
from warpkiln.ops._dispatch import define_op, require_tensor


def _on_cpu(
    logits: Tensor,
    ids: Tensor,
    weights: Tensor,
    sigmoid: bool,
    bias: Tensor | None,
    renormalize: bool,
    groups: int | None,
    topk_groups: int | None,
    scale: float,
    padding: Tensor | None,
) -> None:
    results = reference.route(
        logits,
        ids.shape[-1],
        scoring="sigmoid" if sigmoid else "softmax",
        bias=bias,
        renormalize=renormalize,
        groups=groups,
        topk_groups=topk_groups,
        scale=scale,
        padding=padding,
    )
    ids.copy_(results[0])
    weights.copy_(results[1])


_route = define_op(
    "route(Tensor logits, Tensor(a!) ids, Tensor(b!) weights, bool sigmoid, Tensor? bias,"
    " bool renormalize, int? groups, int? topk_groups, float scale, Tensor? padding) -> ()",
    _C.route,
    _on_cpu,
)


def route(
    logits: Tensor,
    topk: int,
    *,
    scoring: str = "softmax",
    bias: Tensor | None = None,
    renormalize: bool = True,
    groups: int | None = None,
    topk_groups: int | None = None,
    scale: float = 1.0,
    padding: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Return each token's best experts as int32 ids, best first, and their float32 weights.

    Ties go to the lower id.

    Args:
        logits: `(..., E)` in bfloat16, float16 or float32, with E at most 1024.
        topk: How many experts a token gets.
        scoring: "softmax" or "sigmoid", which turns the logits into scores.
        bias: `(E,)`. It is added to the scores for the choice, and not for the weights.
        renormalize: Divide the chosen scores by their sum.
        groups: Divides the experts into so many equal groups, at most 32. A group counts as its
            best expert, or with a bias as the sum of its best two.
        topk_groups: A token's experts come from so many of its best groups.
        scale: Multiplies the weights last.
        padding: `(..., 1)` in bool. Where it is true, the ids are -1, which `moe` skips.
    """
    require_tensor("logits", logits)
    if scoring not in ("softmax", "sigmoid"):
        raise ValueError(f"scoring is {scoring!r}, expected 'softmax' or 'sigmoid'")
    if not isinstance(topk, (int, torch.SymInt)):
        raise TypeError(f"topk is a {type(topk).__name__}, expected an int")
    if logits.dim() and not 1 <= topk <= logits.shape[-1]:
        raise ValueError(f"topk is {topk}, expected 1 to the {logits.shape[-1]} experts of logits")
    shape = (*logits.shape[:-1], topk)
    ids = logits.new_empty(shape, dtype=torch.int32)
    weights = logits.new_empty(shape, dtype=torch.float32)
    sigmoid = scoring == "sigmoid"
    _route(logits, ids, weights, sigmoid, bias, renormalize, groups, topk_groups, scale, padding)
    return ids, weights
