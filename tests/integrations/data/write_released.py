"""Has warpkiln 0.1.0 write the `released-*` files. Run it once under each transformers release."""

from pathlib import Path

import torch
import transformers
from safetensors.torch import save_file

import warpkiln as wk

HERE = Path(__file__).parent

torch.manual_seed(0)
config = transformers.Qwen3MoeConfig(
    vocab_size=16,
    hidden_size=16,
    moe_intermediate_size=256,
    num_hidden_layers=1,
    num_attention_heads=1,
    num_key_value_heads=1,
    num_experts=2,
    num_experts_per_tok=2,
)
model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
for weight in model.parameters():
    weight.data.normal_(0, 0.1, generator=torch.Generator().manual_seed(weight.numel()))
wk.patch(model, quantize="fp8")
folder = HERE / f"released-{transformers.__version__.rpartition('.')[0]}"
model.save_pretrained(folder)
(folder / "generation_config.json").unlink()

torch.manual_seed(0)
formats = ("e2m1", "e4m3", "e5m2")
layers = [wk.nn.FP8Linear(160, 8), *(wk.nn.MXLinear(160, 8, format=name) for name in formats)]
x = torch.randn(2, 160)
results = {"x": x, "y": torch.stack([layer(x) for layer in layers])}
save_file(torch.nn.ModuleList(layers).state_dict() | results, HERE / "released-layers.safetensors")
