"""Quantisers for transformers' loader that keep a checkpoint's tensors as they are stored."""

import re
from typing import Any

import torch
import transformers
from transformers.quantizers import HfQuantizer, register_quantization_config, register_quantizer
from transformers.quantizers.quantizer_finegrained_fp8 import FineGrainedFP8HfQuantizer
from transformers.quantizers.quantizers_utils import should_convert_module
from transformers.utils.quantization_config import QuantizationConfigMixin

from warpkiln.integrations.transformers._layers import is_experts, projections
from warpkiln.integrations.transformers._stored import (
    COMPRESSED_FP8,
    COMPRESSED_MXFP4,
    GPT_OSS,
    store,
)
from warpkiln.ops._quantize_fp8 import BLOCK
from warpkiln.reference._mx import BLOCK as MX_BLOCK

_METHODS = {
    "fp8": "warpkiln-fp8",
    "mxfp8": "warpkiln-fp8",
    "mxfp4": "warpkiln-mxfp4",
    "compressed-tensors": "warpkiln-compressed-tensors",
}
_HUB_OPTIONS = {
    "cache_dir",
    "force_download",
    "local_files_only",
    "proxies",
    "revision",
    "subfolder",
    "token",
    "trust_remote_code",
}


def load(name: Any, model_class: Any, options: dict[str, Any]) -> Any:
    for option in options.keys() & {"config", "quantization_config", "output_loading_info"}:
        raise TypeError(f"{option} is given, expected only options that leave it to the checkpoint")
    hub_options = {option: options[option] for option in options.keys() & _HUB_OPTIONS}
    model_class = model_class or transformers.AutoModelForCausalLM
    config = transformers.AutoConfig.from_pretrained(name, **hub_options)
    if not getattr(config, "quantization_config", None):
        holder = config.get_text_config(decoder=True)
    else:
        holder = config
    stored = getattr(holder, "quantization_config", None)
    if not stored:
        return model_class.from_pretrained(name, **options)
    method = stored.get("quant_method")
    if method not in _METHODS:
        raise NotImplementedError(f"{name} is quantised by {method!r}, expected {list(_METHODS)}")
    # Given a config, transformers no longer takes keywords that change one.
    for option in [option for option in options if option != "dtype" and hasattr(config, option)]:
        setattr(config, option, options.pop(option))
    config.quantization_config = {**stored, "quant_method": _METHODS[method]}

    model, report = model_class.from_pretrained(
        name, config=config, output_loading_info=True, **options
    )
    # transformers only warns, and cannot make up quantised weights as it does others.
    if missing := sorted(key for key in report["missing_keys"] if "scale" in key):
        raise ValueError(f"{name} lacks {missing[0]}, expected it by its quantization_config")
    model.config.quantization_config = stored  # So that what is saved loads anywhere.
    return model


@register_quantization_config(_METHODS["fp8"])
class _Fp8Config(transformers.FineGrainedFP8Config):
    pass


@register_quantizer(_METHODS["fp8"])
class _Fp8Quantizer(FineGrainedFP8HfQuantizer):
    def validate_environment(self, *args: Any, **keywords: Any) -> None:
        """The original turns to 16-bit weights where its own kernels would not run."""
        self.quantization_config.dequantize = False


@register_quantization_config(_METHODS["mxfp4"])
@register_quantization_config(_METHODS["compressed-tensors"])
class _Config(QuantizationConfigMixin):
    def __init__(self, **entries: Any) -> None:
        vars(self).update(entries)


class _Quantizer(HfQuantizer):
    is_compileable = True
    is_trainable = False

    def is_serializable(self) -> bool:
        return True


@register_quantizer(_METHODS["mxfp4"])
class _GptOssQuantizer(_Quantizer):
    def _process_model_before_weight_loading(self, model: Any, **unused: Any) -> None:
        kept = vars(self.quantization_config).get("modules_to_not_convert")
        for name, module in model.named_modules():
            if type(module).__name__ == "GptOssExperts" and should_convert_module(name, kept):
                for projection in projections(module):
                    _make_room(module, projection, GPT_OSS, getattr(module, projection).mT.shape)


@register_quantizer(_METHODS["compressed-tensors"])
class _CompressedTensorsQuantizer(_Quantizer):
    def _process_model_before_weight_loading(self, model: Any, **unused: Any) -> None:
        entries = vars(self.quantization_config)
        for entry in ("kv_cache_scheme", "sparsity_config", "transform_config"):
            if entries.get(entry):
                raise NotImplementedError(f"the checkpoint has a {entry}, expected none")
        groups = [(g["targets"], _suffixes(g)) for g in entries["config_groups"].values()]

        def suffixes_of(name: str) -> tuple[str, str] | None:
            if _matches(name, entries.get("ignore") or ()):
                return None
            # A layer's name goes before its class.
            ranked = sorted(groups, key=lambda group: "Linear" in group[0])
            return next((suffixes for targets, suffixes in ranked if _matches(name, targets)), None)

        for name, module in model.named_modules():
            if type(module) is torch.nn.Linear and (suffixes := suffixes_of(name)):
                _make_room(module, "weight", suffixes, module.weight.shape)
            # The checkpoint has a linear layer for each expert, and transformers stacks them.
            elif is_experts(module) and (suffixes := suffixes_of(f"{name}.0.down_proj")):
                for projection in projections(module):
                    _make_room(module, projection, suffixes, getattr(module, projection).shape)


def _matches(linear: str, patterns: Any) -> bool:
    return any(
        re.match(pattern[3:], linear) if pattern[:3] == "re:" else pattern in (linear, "Linear")
        for pattern in patterns
    )


def _suffixes(group: dict[str, Any]) -> tuple[str, str]:
    weights, inputs = group["weights"], group.get("input_activations") or {"dynamic": True}
    form = [weights.get(key) for key in ("type", "num_bits", "block_structure", "group_size")]
    if inputs.get("dynamic") is True and not group.get("output_activations"):
        if form[:3] == ["float", 8, [BLOCK, BLOCK]]:
            return COMPRESSED_FP8
        if form == ["float", 4, None, MX_BLOCK]:
            return COMPRESSED_MXFP4
    raise NotImplementedError(f"the checkpoint has the scheme {group}, expected FP8_BLOCK or MXFP4")


def _make_room(module: Any, projection: str, suffixes: tuple[str, str], shape: torch.Size) -> None:
    """Empty codes and scales, for weights of `(..., N, K)`."""
    *lead, n, k = shape
    if suffixes == COMPRESSED_FP8:
        codes = torch.empty(shape, dtype=torch.float8_e4m3fn, device="meta")
        scales = codes.new_empty((*lead, -(-n // BLOCK), -(-k // BLOCK)), dtype=torch.float32)
    else:
        scales = torch.empty(*lead, n, k // MX_BLOCK, dtype=torch.uint8, device="meta")
        codes = scales.new_empty(*scales.shape, MX_BLOCK // 2)
        codes = codes if suffixes == GPT_OSS else codes.flatten(-2)
    store(module, projection, suffixes, codes, scales)
    module._is_hf_initialized = True  # The model's initialiser would look for the old names.
