"""The router of a mixture of experts in float64."""

import torch
from torch import Tensor


def scores_and_merits(logits: Tensor, scoring: str, bias: Tensor | None) -> tuple[Tensor, Tensor]:
    """What the experts weigh, and what they are chosen by."""
    logits = logits.double()
    scores = logits.sigmoid() if scoring == "sigmoid" else logits.softmax(-1)
    merits = logits if bias is None else scores + bias.double()
    return scores, merits.masked_fill(merits.isnan(), -torch.inf)


def group_merits(merits: Tensor, groups: int, has_bias: bool) -> Tensor:
    ranked: Tensor = merits.unflatten(-1, (groups, -1)).sort(descending=True).values
    return ranked[..., : 2 if has_bias else 1].sum(-1).nan_to_num(-torch.inf, torch.inf, -torch.inf)


def weigh(scores: Tensor, ids: Tensor, renormalize: bool, scale: float) -> Tensor:
    chosen = scores.gather(-1, ids.long())
    return scale * (chosen / (chosen.sum(-1, keepdim=True) + 1e-20) if renormalize else chosen)


def _best(merits: Tensor, count: int) -> Tensor:
    return merits.argsort(dim=-1, descending=True, stable=True)[..., :count]


@torch.no_grad()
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
    scores, merits = scores_and_merits(logits, scoring, bias)
    size = logits.shape[-1] // (groups or 1)
    best_groups = _best(group_merits(merits, groups or 1, bias is not None), topk_groups or 1)
    firsts = best_groups.sort().values[..., None] * size
    open_ids = (firsts + torch.arange(size, device=logits.device)).flatten(-2)
    ids = open_ids.gather(-1, _best(merits.gather(-1, open_ids), topk))
    weights = weigh(scores, ids, renormalize, scale).float()
    return (ids if padding is None else ids.masked_fill(padding, -1)).int(), weights
