"""Loads a model through transformers' hook for quantisers, and accounts for every tensor."""

from pathlib import Path
from typing import Any

import transformers
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.quantizers.auto import register_quantization_config, register_quantizer
from transformers.quantizers.base import HfQuantizer
from transformers.utils.hub import cached_file
from transformers.utils.quantization_config import QuantizationConfigMixin

from warpkiln.integrations.transformers import _config, _saving
from warpkiln.integrations.transformers._checkpoint import Checkpoint
from warpkiln.integrations.transformers._choosing import Choice
from warpkiln.integrations.transformers._filling import Filler
from warpkiln.integrations.transformers._planning import make_plan

_METHOD = "warpkiln"
_MODELOPT_FILE = "hf_quant_config.json"
_FILE_OPTIONS = {
    "cache_dir",
    "force_download",
    "local_files_only",
    "proxies",
    "revision",
    "subfolder",
    "token",
}
_LOADING_OPTIONS = {"dtype", "torch_dtype", "use_kernels"}
_ONLY_FOR_16_BITS = {"distributed_config", "ignore_mismatched_sizes", "tp_plan", "tp_size"}


def load(
    name: Any, model_class: Any, quantize: str | None, exclude: tuple[str, ...], **options: Any
) -> tuple[Any, dict[str, str]]:
    """The model, not yet patched, and why it expanded each quantised weight that it did."""
    for option in options.keys() & {"config", "quantization_config", "output_loading_info"}:
        raise TypeError(f"{option} is given, expected only options that leave it to the checkpoint")
    model_class = model_class or transformers.AutoModelForCausalLM
    options.setdefault("use_kernels", False)  # The hub's kernels would read our codes as values.
    file_options = {option: options[option] for option in options.keys() & _FILE_OPTIONS}
    config = transformers.AutoConfig.from_pretrained(
        name, trust_remote_code=options.get("trust_remote_code"), **file_options
    )
    declared = [vars(each).pop("quantization_config", None) for each in _configs(config)]
    for entries in filter(None, declared):
        _config.confirm(str(name), entries)

    # Given a config, transformers no longer takes keywords that change one.
    changes = {key for key in options.keys() - _LOADING_OPTIONS if hasattr(config, key)}
    for option in changes:
        setattr(config, option, options[option])
    request = _Request(
        name=str(name),
        quantize=quantize,
        exclude=exclude,
        declared=any(declared),
        key_mapping=options.get("key_mapping"),
        unserved=sorted(option for option in _ONLY_FOR_16_BITS if options.get(option)),
    )
    try:
        model, report = model_class.from_pretrained(
            name,
            config=config,
            quantization_config=request,
            output_loading_info=True,
            **{option: options[option] for option in options.keys() - changes - _ONLY_FOR_16_BITS},
        )
    except _NothingQuantized:
        return model_class.from_pretrained(name, **options), {}

    quantizer = vars(model).pop("hf_quantizer")
    plan, scheme = quantizer.plan, quantizer.choice.scheme
    _account(str(name), model, report, quantizer.shapes, changed=bool(changes))
    _saving.save_in(model, quantizer.filler.layout, _saving.conversions_of(model))
    for each, entries in zip(_configs(model.config), declared, strict=False):
        if entries and quantizer.filler and not scheme:
            each.quantization_config = entries
    if plan.converted:
        model.config.quantization_config = _config.describe(model, scheme, plan.plain)
    elif file := cached_file(
        name, _MODELOPT_FILE, _raise_exceptions_for_missing_entries=False, **file_options
    ):
        _saving.save_with(model, Path(file))
    return model, {target: reason for target, (_, reason) in plan.expanded.items()}


def _configs(config: Any) -> list[Any]:
    """Those that may have a quantization_config. A text model alone is built from the first."""
    text = config.get_text_config(decoder=True)
    return [config] if text is config else [text, config]


def _account(name: str, model: Any, report: Any, shapes: dict[str, Any], changed: bool) -> None:
    """transformers only warns of these, and goes on with random weights."""
    config = model.config
    other_class = type(model).__name__ not in (config.architectures or [type(model).__name__])
    for key in sorted(report["missing_keys"]):
        if not other_class or key.startswith(f"{model.base_model_prefix}."):  # Or a new head.
            raise ValueError(f"{name} lacks {key}, which the model has")
    # Then whole layers may go unused: a vision tower, or those that predict further tokens.
    entries = config.get_text_config(decoder=True).to_dict()
    predicts = any(value and ("nextn" in key or "mtp" in key) for key, value in entries.items())
    partial = changed or other_class or predicts or not config.architectures
    modules = dict(model.named_modules())
    for key in sorted(report["unexpected_keys"]):
        if not partial or key.rpartition(".")[0] in modules:
            raise ValueError(f"{name} has {key}, which the model of its config.json has no use for")
    for key, tensor in model.state_dict().items():
        if tensor.shape != shapes.get(key, tensor.shape):
            raise ValueError(
                f"{name} has {key} as {tuple(tensor.shape)}, expected {tuple(shapes[key])} by its"
                " config.json"
            )


class _NothingQuantized(Exception):
    """Ends the loading before it reads a weight, since transformers needs no help."""


@register_quantization_config(_METHOD)
class _Request(QuantizationConfigMixin):
    def __init__(self, **entries: Any) -> None:
        vars(self).update(entries, quant_method=_METHOD)


@register_quantizer(_METHOD)
class _Quantizer(HfQuantizer):
    """transformers takes the checkpoint for a 16-bit one, and so reads it a tensor at a time."""

    is_trainable = False
    _device_map: Any = None
    filler: Filler | None = None

    def is_serializable(self) -> bool:
        return True

    def update_device_map(self, device_map: Any) -> Any:
        self._device_map = device_map
        return device_map

    def validate_environment(self, *args: Any, device_map: Any = None, **keywords: Any) -> None:
        """It is called again when a map such as "auto" has been worked out."""
        if self.filler is not None:
            self.filler.device_map = device_map

    def _process_model_before_weight_loading(  # type: ignore[override]
        self, model: Any, checkpoint_files: list[str], **unused: Any
    ) -> None:
        request: Any = self.quantization_config
        files = [file for file in checkpoint_files if file.endswith(".safetensors")]
        if request.declared and not files:
            raise NotImplementedError(f"{request.name} is quantised, expected safetensors files")
        checkpoint = Checkpoint.open(request.name, files)
        has_codes = any(header.element_size() == 1 for header in checkpoint.headers.values())
        if request.unserved and (has_codes or request.declared or request.quantize):
            raise NotImplementedError(
                f"{request.unserved[0]} is given, expected it only with 16-bit weights"
            )
        if request.unserved or not files:
            raise _NothingQuantized
        conversions = get_model_conversion_mapping(model, request.key_mapping)
        self.choice = Choice(model, request.quantize, request.exclude)
        self.plan = make_plan(model, checkpoint, conversions, self.choice)
        self.filler = Filler(model, checkpoint, self.plan)
        if not (self.filler or request.declared):
            raise _NothingQuantized
        self.filler.device_map = self._device_map
        self.shapes = {key: tensor.shape for key, tensor in model.state_dict().items()}

    def update_weight_conversions(self, conversions: list[Any], *args: Any) -> list[Any]:
        assert self.filler is not None
        return [self.filler.converter(conversions), *conversions]

    def postprocess_model(self, model: Any, **unused: Any) -> Any:
        """Leave a model like any other, which may be cast, copied and compiled."""
        del model.config.quantization_config, model.quantization_method
        model.is_quantized = False
        return model
