"""`gemm` for the product that gives a model's logits."""

from typing import Any

from torch import Tensor
from vllm.model_executor.layers.linear import UnquantizedLinearMethod
from vllm.model_executor.layers.vocab_parallel_embedding import UnquantizedEmbeddingMethod

from warpkiln.integrations._servers import HALF_DTYPES, Needs
from warpkiln.integrations.vllm import _engine
from warpkiln.ops._gemm import gemm


class WarpkilnHeadMethod(UnquantizedEmbeddingMethod):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.promises = _engine.promises()

    def apply(self, layer: Any, x: Tensor, bias: Tensor | None = None) -> Tensor:
        return gemm(x, layer.weight, trans_b=True, bias=bias, **self.promises)


def take_head(head: Any) -> bool:
    def needs() -> Needs:
        is_plain = type(head.quant_method) in (UnquantizedEmbeddingMethod, UnquantizedLinearMethod)
        return {"16-bit weights": is_plain and head.weight.dtype in HALF_DTYPES}

    if not _engine.takes("lm_head", "lm_head", needs):
        return False
    head.quant_method = WarpkilnHeadMethod()
    return True
