"""Prints this machine's GPUs, such as `sm_90 gfx942`, without initialising any."""

import re
import shutil
import subprocess
from pathlib import Path

KFD_NODES = Path("/sys/class/kfd/kfd/topology/nodes")


def nvidia_chips() -> set[str]:
    """Asks nvidia-smi. Where it is installed without a GPU, it fails and lists none."""
    if not shutil.which("nvidia-smi"):
        return set()
    command = ["nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader"]
    listing = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False).stdout
    return {f"sm_{major}{minor}" for major, minor in re.findall(r"^(\d+)\.(\d)$", listing, re.M)}


def amd_chips(nodes: Path = KFD_NODES) -> set[str]:
    """Reads the kernel driver's topology, in which gfx942 is 90402 and a CPU is 0."""
    chips = set()
    for node in nodes.glob("*/properties"):
        try:
            text = node.read_text()
        except PermissionError:
            continue  # A GPU that belongs to another container.
        for version in map(int, re.findall(r"^gfx_target_version ([1-9]\d*)$", text, re.M)):
            chips.add(f"gfx{version // 10000}{version // 100 % 100:x}{version % 100:x}")
    return chips


if __name__ == "__main__":
    print(*sorted(nvidia_chips() | amd_chips()))
