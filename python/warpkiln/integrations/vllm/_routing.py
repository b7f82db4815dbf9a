"""`route` in place of vLLM's routers, and `gemm` for the product that gives their logits."""

from typing import Any

from torch import Tensor
from vllm.model_executor.layers.fused_moe.router.base_router import BaseRouter, get_moe_padding_mask
from vllm.model_executor.layers.fused_moe.router.fused_topk_bias_router import FusedTopKBiasRouter
from vllm.model_executor.layers.fused_moe.router.fused_topk_router import FusedTopKRouter
from vllm.model_executor.layers.fused_moe.router.gate_linear import GateLinear
from vllm.model_executor.layers.fused_moe.router.grouped_topk_router import GroupedTopKRouter

from warpkiln.integrations._servers import HALF_DTYPES, Needs, route_needs
from warpkiln.integrations.vllm import _engine
from warpkiln.integrations.vllm._experts import parallel_needs
from warpkiln.ops._gemm import gemm
from warpkiln.ops._route import route


class _Router(BaseRouter):  # type: ignore[misc]
    def _compute_routing(
        self, hidden_states: Tensor, router_logits: Tensor, *rest: Any, **keywords: Any
    ) -> tuple[Tensor, Tensor]:
        # The rows that pad a batch to a CUDA graph's size would each load experts of their own.
        padding = get_moe_padding_mask(len(router_logits))
        ids, weights = route(
            router_logits,
            self.top_k,
            scoring=self.scoring_func,
            bias=getattr(self, "e_score_correction_bias", None),
            renormalize=self.renormalize,
            groups=getattr(self, "num_expert_group", None),
            topk_groups=getattr(self, "topk_group", None),
            scale=getattr(self, "routed_scaling_factor", 1.0),
            padding=None if padding is None else padding[:, None],
        )
        return weights, ids


_ROUTERS = {
    theirs: type(f"Warpkiln{theirs.__name__}", (_Router, theirs), {})
    for theirs in (FusedTopKRouter, FusedTopKBiasRouter, GroupedTopKRouter)
}


class WarpkilnGateLinear(GateLinear):  # type: ignore[misc]
    def forward(self, x: Tensor) -> Any:
        if x.dtype != self.weight.dtype:
            return super().forward(x)
        keywords = {"bias": self.bias, "out_dtype": self.out_dtype, **self.promises}
        return self._return(gemm(x, self.weight, trans_b=True, **keywords))


def take_router(runner: Any) -> bool:
    """`runner` is a whole expert layer of vLLM."""
    if not _engine.takes("routing", "some routers", lambda: _needs(runner)):
        return False
    runner.router.__class__ = _ROUTERS[type(runner.router)]
    return True


def _needs(runner: Any) -> Needs:
    router = runner.router
    if type(router) not in _ROUTERS:
        return {"a top-k router": False}
    return {
        "an expert kernel that does not route by itself": not runner.is_monolithic,
        **parallel_needs(runner.moe_config.moe_parallel_config),
        "softmax or sigmoid scores": router.scoring_func in ("softmax", "sigmoid"),
        **route_needs(router.global_num_experts, getattr(router, "num_expert_group", 1)),
        "routes that depend on the logits alone": (
            getattr(router, "_hash_indices_table", None) is None
            and router.bias_vl is None
            and not getattr(router, "num_fused_shared_experts", 0)
        ),
    }


def take_gate(gate: Any) -> bool:
    def needs() -> Needs:
        is_plain = gate.is_unquantized and not gate.skip_bias_add
        return {"16-bit weights": is_plain and gate.weight.dtype in HALF_DTYPES}

    if not _engine.takes("routing", "some routers' products", needs):
        return False
    gate.__class__, gate.promises = WarpkilnGateLinear, _engine.promises()
    return True
