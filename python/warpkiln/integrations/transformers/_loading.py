"""Quantisers for transformers' loader that keep a checkpoint's tensors as they are stored."""

import re
from typing import Any

import torch
import transformers
from transformers.quantizers.auto import register_quantization_config, register_quantizer
from transformers.quantizers.base import HfQuantizer
from transformers.quantizers.quantizer_finegrained_fp8 import FineGrainedFP8HfQuantizer
from transformers.quantizers.quantizers_utils import should_convert_module
from transformers.utils.quantization_config import QuantizationConfigMixin

from warpkiln.integrations.transformers._layers import is_plain_experts, projections
from warpkiln.integrations.transformers._stored import (
    COMPRESSED_FP8,
    COMPRESSED_MXFP4,
    DEEPSEEK,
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
_SCALES = r"(weight|proj)_scale(s|_inv)?$"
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
    stored = getattr(config, "quantization_config", None) or getattr(
        config.get_text_config(decoder=True), "quantization_config", None
    )
    if not stored:
        return model_class.from_pretrained(name, **options)
    method = stored.get("quant_method")
    if method not in _METHODS:
        raise NotImplementedError(f"{name} is quantised by {method!r}, expected {list(_METHODS)}")
    # Given a config, transformers no longer takes keywords that change one.
    for option in options.keys() - {"dtype", "torch_dtype"}:
        if hasattr(config, option):
            setattr(config, option, options.pop(option))
    config.quantization_config = {**stored, "quant_method": _METHODS[method]}

    model, report = model_class.from_pretrained(
        name, config=config, output_loading_info=True, **options
    )
    # transformers only warns, and would go on with codes that lack their scales.
    tensors = model.state_dict()
    for key in sorted(report["missing_keys"]):
        if re.search(_SCALES, key) or tensors[key].element_size() == 1:
            raise ValueError(f"{name} lacks {key}, expected it by its quantization_config")
    for key in sorted(report["unexpected_keys"]):
        if re.search(_SCALES, key) and re.sub(_SCALES, r"\1", key) in tensors:
            raise ValueError(f"{name} has {key}, expected no scales there by its config")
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

    def _process_model_before_weight_loading(self, model: Any, **keywords: Any) -> None:
        """Experts keep their own class where they can: transformers' FP8 one fails on some."""
        config = self.quantization_config
        self._normalize_modules_to_not_convert(model)
        kept = self.get_modules_to_not_convert(model, config.modules_to_not_convert)
        blocks = tuple(config.weight_block_size or ()) == (BLOCK, BLOCK)
        for name, module in model.named_modules():
            if (
                blocks
                and config.activation_scheme == "dynamic"
                and is_plain_experts(module)
                and getattr(module.config, "expert_dtype", "fp8") == "fp8"
                and should_convert_module(name, kept)
            ):
                for projection in projections(module):
                    _make_room(module, projection, DEEPSEEK, getattr(module, projection).shape)
                kept.append(name)
        config.modules_to_not_convert = kept
        super()._process_model_before_weight_loading(model, **keywords)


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
            elif is_plain_experts(module) and (suffixes := suffixes_of(f"{name}.0.down_proj")):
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
    if suffixes in (DEEPSEEK, COMPRESSED_FP8):
        codes = torch.empty(shape, dtype=torch.float8_e4m3fn, device="meta")
        scales = codes.new_empty((*lead, -(-n // BLOCK), -(-k // BLOCK)), dtype=torch.float32)
    else:
        scales = torch.empty(*lead, n, k // MX_BLOCK, dtype=torch.uint8, device="meta")
        codes = scales.new_empty(*scales.shape, MX_BLOCK // 2)
        codes = codes if suffixes == GPT_OSS else codes.flatten(-2)
    store(module, projection, suffixes, codes, scales)
    module._is_hf_initialized = True  # The model's initialiser would look for the old names.
