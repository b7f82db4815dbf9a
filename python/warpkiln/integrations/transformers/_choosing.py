"""Which weights get quantised, and why each of the others does not."""

from collections import Counter
from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

import torch

from warpkiln._weight import FP8, MXFP4, NVFP4, Format
from warpkiln.integrations.transformers._modules import (
    is_experts,
    is_gpt_oss_experts,
    is_read_directly,
    is_transposed,
    projections,
)
from warpkiln.integrations.transformers._stored import (
    COMPRESSED_MXFP4,
    DEEPSEEK,
    GPT_OSS,
    MODELOPT_NVFP4,
)


class Scheme(NamedTuple):
    """A format, and the publisher whose checkpoints ours then look like."""

    format: Format
    method: str  # The config's quant_method.
    suffixes: tuple[str, ...]


SCHEMES = {
    "fp8": Scheme(FP8, "fp8", DEEPSEEK),
    "mxfp4": Scheme(MXFP4, "compressed-tensors", COMPRESSED_MXFP4),
    "nvfp4": Scheme(NVFP4, "modelopt", MODELOPT_NVFP4),
}
_GPT_OSS = Scheme(MXFP4, "mxfp4", GPT_OSS)
_ROUTERS = {"gate", "router", "shared_expert_gate"}

EXCLUDED = "it is excluded"
_EMBEDDING = "it is an embedding"
_HEAD = "it is the output head"
_ROUTER = "it routes tokens to experts"
_TIED = "it is tied to another weight"
_FLOAT32 = "the model keeps it in float32"
_READ = "the model reads this weight itself"
_ONLY_EXPERTS = "gpt-oss's MXFP4 checkpoints quantise only experts"
_NOT_A_MATRIX = "it is a convolution"
# Quantised checkpoints leave such weights in 16 bits too, so they are no cause for a warning.
USUAL = {EXCLUDED, _EMBEDDING, _HEAD, _ROUTER, _TIED, _FLOAT32, _READ, _ONLY_EXPERTS, _NOT_A_MATRIX}


def check_arguments(quantize: object, exclude: Any, fuse: object) -> tuple[str, ...]:
    """Returns `exclude` as a tuple."""
    if not isinstance(fuse, bool):
        raise TypeError(f"fuse is {fuse!r}, expected True or False")
    if quantize not in (None, *SCHEMES):
        raise ValueError(f"quantize is {quantize!r}, expected None, 'fp8', 'mxfp4' or 'nvfp4'")
    many = isinstance(exclude, Iterable) and not isinstance(exclude, str)
    patterns = tuple(exclude) if many else (exclude,)
    if not all(isinstance(pattern, str) for pattern in patterns):
        raise TypeError(f"exclude is {exclude!r}, expected names of modules")
    return patterns


class Choice:
    """Weights go by the names of their parameters."""

    def __init__(self, model: Any, quantize: str | None, exclude: tuple[str, ...]) -> None:
        names = [name for name, _ in model.named_modules()]
        for pattern in exclude:
            if not any(_matches(name, pattern) for name in names):
                raise ValueError(f"exclude has {pattern!r}, which matches no module of the model")
        self._model, self._exclude = model, exclude
        self.scheme = SCHEMES[quantize] if quantize else None
        if quantize == "mxfp4" and any(map(is_gpt_oss_experts, model.modules())):
            self.scheme = _GPT_OSS
        parameters = list(model.named_parameters(remove_duplicate=False))
        uses = Counter(id(parameter) for _, parameter in parameters)
        tied = getattr(model, "all_tied_weights_keys", None) or {}  # A model ties as it loads.
        self._tied = {*tied, *tied.values(), *(name for name, p in parameters if uses[id(p)] > 1)}

    def excludes(self, module: str) -> bool:
        return any(_matches(module, pattern) for pattern in self._exclude)

    def converts(self, weight: str) -> bool:
        return self.scheme is not None and self.why_not(weight) is None

    def cannot_hold_codes(self, weight: str) -> str | None:
        """Why a weight must be in 16 bits even if the checkpoint has it quantised."""
        name, _, leaf = weight.rpartition(".")
        module = self._model.get_submodule(name)
        if self.excludes(name):
            return EXCLUDED
        if isinstance(module, torch.nn.Embedding):
            return _EMBEDDING
        if isinstance(module, (torch.nn.Conv1d, torch.nn.Conv2d, torch.nn.Conv3d)):
            return _NOT_A_MATRIX
        if weight in self._tied:
            return _TIED
        grouped = isinstance(module, torch.nn.Linear) and hasattr(module, "n_groups")
        known = type(module) is torch.nn.Linear or grouped or is_experts(module)
        if not known or leaf not in projections(module):
            unknown = f"{type(module).__name__} is not a linear or expert layer that we know"
            return unknown if _ROUTERS.isdisjoint(name.split(".")) else _ROUTER
        return _READ if is_read_directly(self._model, name) else None

    def why_not(self, weight: str) -> str | None:
        """Why `quantize` leaves a weight in 16 bits."""
        model, name = self._model, weight.rpartition(".")[0]
        module = model.get_submodule(name)
        if hasattr(model, "get_output_embeddings") and module is model.get_output_embeddings():
            return _HEAD
        if reason := self.cannot_hold_codes(weight):
            return reason
        if not _ROUTERS.isdisjoint(name.split(".")):
            return _ROUTER
        for attribute in ("_keep_in_fp32_modules", "_keep_in_fp32_modules_strict"):
            if any(_matches(weight, kept) for kept in getattr(model, attribute, None) or ()):
                return _FLOAT32
        if self.scheme is None:
            return None
        if self.scheme is _GPT_OSS and not is_experts(module):
            return _ONLY_EXPERTS
        if not is_experts(module) and type(module) is not torch.nn.Linear:
            return f"{type(module).__name__} is quantised only by a checkpoint"
        multiple = self.scheme.format.k_multiple
        for projection in projections(module):
            k = getattr(module, projection).shape[-2 if is_transposed(module) else -1]
            if k % multiple:
                return f"its layer has {k} inputs, which is no multiple of {multiple}"
        return None


def _matches(name: str, pattern: str) -> bool:
    """Whole components anywhere in the name: `layers.1` is not `layers.10`."""
    return fnmatchcase(f".{name}.", f"*.{pattern}.*")
