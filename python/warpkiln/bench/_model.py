"""A step of a whole model with random weights, on our kernels and on the fastest peers'."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

from warpkiln.bench._model_blocks import HIDDEN, Attention, Block, Mamba2, Mlp, Norm, random
from warpkiln.bench._model_kernels import REFERENCE, Kernels, NoPeerError, fastest_peers, ours
from warpkiln.bench._suite import OURS, Call, Case, Suite, Trial

# The vocabulary, and the blocks: attention (*), with rotary positions (R); Mamba-2 (M); and an MLP
# with SwiGLU (S) or with a squared ReLU (-).
MODELS = {
    "Qwen3-8B": (151936, "RS" * 36),
    "Nemotron-H 8B": (131072, "M-M-M-M*-" + "M-M-M-M-M*-" * 3 + "M-M-M-M-M-"),
}
_CONTEXT = 512  # The tokens that a decoded one attends to.


class Model:
    """Block-scaled FP8, but for the embedding and the head. It predicts each last token's next."""

    def __init__(self, name: str, batch: int, tokens: int) -> None:
        vocabulary, pattern = MODELS[name]
        context = _CONTEXT if tokens == 1 else tokens
        # Larger branches would let rounding noise grow until no two sides' logits agreed.
        gain = 0.4 / len(pattern) ** 0.5
        kinds: dict[str, Callable[[], Block]] = {
            "*": partial(Attention, batch, tokens, context, gain, rotary=False),
            "R": partial(Attention, batch, tokens, context, gain, rotary=True),
            "M": partial(Mamba2, batch, gain),
            "S": partial(Mlp, 12288, gain, gated=True),
            "-": partial(Mlp, 21504, gain, gated=False),
        }
        with torch.device("cuda"):
            self._ids = torch.randint(vocabulary, (batch, tokens))
            self._embedding, self._head = random(vocabulary, HIDDEN), random(vocabulary, HIDDEN)
            self._blocks = [(Norm(HIDDEN), kinds[kind]()) for kind in pattern]
            self._norm = Norm(HIDDEN)
        self.reset()
        weights = sum(
            block.up.weight.numel() + block.down.weight.numel() for _, block in self._blocks
        )
        self.bytes = weights + self._head.nbytes
        self.flops = 2 * batch * (tokens * weights + self._head.numel())

    def reset(self) -> None:
        for _, block in self._blocks:
            if isinstance(block, Mamba2):
                block.reset()

    def logits(self, kernels: Kernels) -> Tensor:
        x = self._embedding[self._ids]
        for norm, block in self._blocks:
            x = x + block(kernels, norm(x))
        return kernels.head(self._head, self._norm(x[:, -1]))


def _absent(reason: NoPeerError) -> Call:
    raise reason


def _trial(name: str, batch: int, tokens: int) -> Trial:
    model = Model(name, batch, tokens)
    expected = model.logits(REFERENCE).float()

    def running(kernels: Kernels) -> Callable[[], Call]:
        return lambda: lambda _: model.logits(kernels)

    contestants = {
        OURS: running(ours()),
        f"{OURS} constant_weights": running(ours(constant_weights=True)),
    }
    try:
        peers, winners = fastest_peers(model.logits)
        contestants[f"peers ({', '.join(winners)})"] = running(peers)
    except NoPeerError as error:
        contestants["peers"] = partial(_absent, error)
    return Trial([None], expected, contestants, model.bytes, model.flops, model.reset, is_long=True)


def _cases(shapes: Sequence[tuple[int, ...]]) -> list[Case]:
    return [
        Case(
            f"{name}, {'decode' if tokens == 1 else 'prefill'}",
            f"{batch}x{tokens}",
            partial(_trial, name, batch, tokens),
        )
        for name in MODELS
        for batch, tokens in shapes or [(1, 1), (16, 1), (64, 1), (1, 512), (1, 4096)]
    ]


SUITE = Suite(_cases, "BATCH,TOKENS")
