"""Loads a language model."""

from pathlib import Path
from typing import Any

import torch

from warpkiln._usage import UsageError


def load(name: str, device: torch.device) -> tuple[Any, Any]:
    """The model in bfloat16, and its tokenizer."""
    import transformers

    if name.startswith(("/", ".", "~")) and not Path(name).expanduser().is_dir():
        raise UsageError(f"--model is {name!r}, expected a folder that exists or a hub's name")
    source = str(Path(name).expanduser()) if name.startswith("~") else name
    try:
        config = transformers.AutoConfig.from_pretrained(source)
        if getattr(config, "quantization_config", None):
            raise UsageError(f"{name} is already quantised, expected 16-bit or 32-bit weights")
        tokenizer = transformers.AutoTokenizer.from_pretrained(source)
        model = transformers.AutoModelForCausalLM.from_pretrained(source, dtype=torch.bfloat16)
    except (OSError, ValueError) as error:
        reason = str(error).strip().partition("\n")[0]
        raise UsageError(f"cannot load --model {name!r}: {reason}") from error
    return torch.nn.Module.to(model, device).eval(), tokenizer


def weight_bytes(model: torch.nn.Module) -> int:
    return sum(parameter.nbytes for parameter in model.parameters())
