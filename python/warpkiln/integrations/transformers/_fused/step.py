"""One decode step of a whole model. After the embedding it is one unbroken chain of our kernels."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from warpkiln.integrations.transformers._fused import blocks, mamba, parts
from warpkiln.integrations.transformers._fused.products import product_of

_BLOCKS: dict[parts.Kind, Callable[[parts.Part], blocks.Block]] = {
    "attention": blocks.Attention,
    "mlp": blocks.Mlp,
    "experts": blocks.Experts,
    "mamba": mamba.Mamba,
    "mamba2": mamba.Mamba2,
}


class Step:
    """It has views of the model's weights, which must be joined."""

    def __init__(self, model: Any) -> None:
        self.parts = list(parts.parts_of(model))
        self._blocks = [_BLOCKS[part.kind](part) for part in self.parts]
        self._embedding, self._rotary = model.get_input_embeddings(), parts.rotary_of(model)
        self._norm, self._head = parts.final_norm(model), product_of(model.lm_head)
        self.device: torch.device = self._embedding.weight.device
        self._is_wide = getattr(model.base_model.layers[0], "residual_in_fp32", False)

    def refresh(self) -> None:
        for block in self._blocks:
            block.refresh()

    def cos_sin(self, positions: int) -> Tensor | None:
        if self._rotary is None:
            return None
        at = torch.arange(positions, device=self.device)[None]
        tables = self._rotary(at.new_empty(0, dtype=torch.float32), at)
        half = self.parts[0].module.head_dim // 2
        return torch.cat([table[0, :, :half] for table in tables], -1)

    def __call__(self, tokens: Tensor, past: blocks.Past) -> Tensor:
        """The logits."""
        x = self._embedding(tokens)
        residual = x.float() if self._is_wide else x
        for i, block in enumerate(self._blocks):
            x = block(x, residual if i else None, past)  # The stream has the embedding already.
        return self._head.after_norm(self._norm, x, residual=residual, **blocks.CONSTANT)
