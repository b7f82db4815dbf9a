"""A checkpoint's `quantization_config`. The tensors decide what each layer is; this confirms it."""

from typing import Any

from torch.nn import Embedding

from warpkiln.integrations.transformers._choosing import Scheme
from warpkiln.integrations.transformers._modules import is_experts
from warpkiln.integrations.transformers._reading import Found
from warpkiln.integrations.transformers._stored import BLOCKS, EXPECTED_FORMATS, holds_codes

_METHODS = ("fp8", "mxfp8", "mxfp4", "compressed-tensors", "modelopt")


def confirm(name: str, entries: Any) -> None:
    """Refuse what would give tensors that we know another meaning. Skip lists are not read."""
    has = f"{name}'s config.json has"
    if not isinstance(entries, dict):
        raise ValueError(f"{has} the quantization_config {entries!r}, expected an object")
    # ModelOpt leaves the method out, or adds a format's name to it.
    method = str(entries.get("quant_method", "modelopt" if "producer" in entries else None))
    if method.partition("_")[0] not in _METHODS:
        raise NotImplementedError(
            f"{name}'s config.json says that it is quantised by {method!r}, expected one of"
            f" {', '.join(_METHODS)}"
        )
    block = entries.get("weight_block_size")
    if block is not None and block not in [*map(list, BLOCKS), *BLOCKS]:
        raise NotImplementedError(f"{has} the weight_block_size {block}, expected [128, 128]")
    if method != "compressed-tensors":
        return
    sparsity = entries.get("sparsity_config") or {}
    if entries.get("transform_config") or sparsity.get("format", "dense") != "dense":
        raise NotImplementedError(f"{has} a transform_config or sparse weights, expected neither")
    groups = entries.get("config_groups")
    if not isinstance(groups, dict):
        raise ValueError(f"{has} no config_groups, expected them with compressed-tensors")
    for group in groups.values():
        weights = group.get("weights") if isinstance(group, dict) else None
        if weights and not _is_ours(weights):
            raise NotImplementedError(f"{has} the weights {weights}, expected {EXPECTED_FORMATS}")


def _is_ours(weights: dict[str, Any]) -> bool:
    return (
        weights.get("type") == "float"
        and weights.get("num_bits") in (4, 8)
        and weights.get("block_structure") in (None, "128x128", *map(list, BLOCKS))
        and weights.get("group_size") in (None, -1, 16, 32, 128)
    )


def describe(model: Any, scheme: Scheme, plain: dict[str, Found]) -> dict[str, Any]:
    """The config with which other programs load a model that we have quantised."""
    compressed, kept = scheme.method == "compressed-tensors", []
    for name, parameter in model.named_parameters(remove_duplicate=False):
        layer, _, leaf = name.rpartition(".")
        module = model.get_submodule(layer)
        if holds_codes(module):
            continue
        found = plain.get(name)
        if is_experts(module) and leaf == "down_proj":
            if found:
                last = "." if found.spot.expert is None else f".{found.spot.expert}."
                layer = found.key.rpartition(last)[0]
            kept.append(f"re:{layer}" if compressed else layer)
        elif leaf == "weight" and parameter.dim() == 2 and not isinstance(module, Embedding):
            kept.append(found.key.removesuffix(".weight") if found else layer)
    if compressed:
        weights = {"type": "float", "num_bits": 4, "strategy": "group", "group_size": 32}
        weights.update(symmetric=True, dynamic=False, scale_dtype="torch.uint8")
        return {
            "quant_method": scheme.method,
            "format": "mxfp4-pack-quantized",
            "quantization_status": "compressed",
            "config_groups": {"group_0": {"targets": ["Linear"], "weights": weights}},
            "ignore": kept,
        }
    if scheme.method == "modelopt":
        weights = {"type": "float", "num_bits": 4, "group_size": 16, "dynamic": False}
        return {
            "quant_method": scheme.method,
            "quant_algo": "W4A16_NVFP4",
            "group_size": 16,
            "config_groups": {"group_0": {"targets": ["Linear"], "weights": weights}},
            "ignore": kept,
        }
    entries: dict[str, Any] = {"quant_method": scheme.method, "modules_to_not_convert": kept}
    if scheme.method == "fp8":
        entries.update(activation_scheme="dynamic", weight_block_size=list(BLOCKS[0]))
    return entries
