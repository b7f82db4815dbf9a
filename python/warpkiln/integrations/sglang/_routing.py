"""`route` in place of SGLang's softmax router and its grouped router with a bias."""

from collections.abc import Callable
from functools import partial
from typing import Any

from torch import Tensor

from warpkiln.integrations import _servers
from warpkiln.integrations.sglang import _engine
from warpkiln.ops._route import route


def hooks() -> _servers.Hooks:
    if not _servers.is_on("sglang", "routing"):
        return {}
    return {
        "srt.layers.moe.topk.fused_topk": partial(_route, "softmax"),
        "srt.layers.moe.topk.biased_grouped_topk": partial(_route, "sigmoid"),
    }


def _route(scoring: str, theirs: Callable[..., Any], *args: Any, **call: Any) -> Any:
    """`select_experts` passes everything by name. It then masks padding and maps the ids itself."""
    if args or not _serves(scoring, call):
        return theirs(*args, **call)
    is_scaled = scoring == "sigmoid" and call.get("apply_routed_scaling_factor_on_output")
    ids, weights = route(
        call["gating_output"],
        call["topk"],
        scoring=scoring,
        bias=call.get("correction_bias"),
        renormalize=call["renormalize"],
        groups=call.get("num_expert_group"),
        topk_groups=call.get("topk_group"),
        scale=call["routed_scaling_factor"] if is_scaled else 1.0,
    )
    return weights, ids


def _serves(scoring: str, call: dict[str, Any]) -> bool:
    logits: Tensor = call["gating_output"]
    is_softmax = call.get("scoring_func", "softmax") == "softmax"
    extras = (call.get("packed_out"), call.get("dp_pad_rows"))
    return (
        _servers.refusal("sglang", "routing", _engine.compute_capability()) is None
        and (scoring == "sigmoid" or (is_softmax and call.get("correction_bias") is None))
        and not call.get("num_fused_shared_experts")
        and all(extra is None for extra in extras)
        and all(_servers.route_needs(logits.shape[-1], call.get("num_expert_group") or 1).values())
    )
