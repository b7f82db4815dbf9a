"""Loads a language model."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from warpkiln._usage import UsageError


def load(name: str, device: torch.device) -> tuple[Any, Any]:
    """The model as it is stored, but for bfloat16 in place of other floats, and its tokenizer."""
    import transformers

    from warpkiln.integrations.transformers import _loading

    if name.startswith(("/", ".", "~")) and not Path(name).expanduser().is_dir():
        raise UsageError(f"--model is {name!r}, expected a folder that exists or a hub's name")
    source = str(Path(name).expanduser()) if name.startswith("~") else name
    with _explaining(name, "config.json"), torch.device("meta"):
        # Building an empty model finds the mistakes that reading the file does not.
        transformers.AutoModelForCausalLM.from_config(
            transformers.AutoConfig.from_pretrained(source)
        )
    with _explaining(name, "weights"):
        model, _ = _loading.load(source, None, None, (), dtype=torch.bfloat16)
    with _explaining(name, "tokenizer"):
        tokenizer = transformers.AutoTokenizer.from_pretrained(source)
    return torch.nn.Module.to(model, device).eval(), tokenizer


@contextmanager
def _explaining(name: str, part: str) -> Iterator[None]:
    """The libraries that read a model's files answer bad ones with errors of every type."""
    try:
        yield
    except Exception as error:
        reason = " ".join(str(error).strip().partition("\n\n")[0].split())
        if isinstance(error, LookupError):  # Its text is only the key.
            reason = f"{type(error).__name__}: {reason}"
        raise UsageError(
            f"cannot load --model {name!r}, because of its {part}: {reason}"
        ) from error


def weight_bytes(model: torch.nn.Module) -> int:
    return sum(parameter.nbytes for parameter in model.parameters())
