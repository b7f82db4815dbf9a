"""Lets the servers import on a machine with no GPU. `nox -s servers` runs these tests."""

import torch

# They import torchvision. PyPI's build cannot load its operators beside a CPU build of torch,
# and then fails to import unless their names exist. Nothing here calls them.
if not torch.version.cuda:
    for name in ("nms", "qnms"):
        torch.library.define(f"torchvision::{name}", "(Tensor a, Tensor b, float c) -> Tensor")
