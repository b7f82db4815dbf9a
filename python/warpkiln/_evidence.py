"""Which kernels serve each op on each architecture, and how far they have been proven.

The facts are in the ops' descriptions. `python -m warpkiln._evidence` prints the table of
docs/hardware.md, and `warpkiln info` prints the same rows.
"""

from warpkiln._check.back_ends import FAMILIES, BackEnd
from warpkiln._check.descriptions import OPS


def rows(family: str) -> dict[BackEnd, list[str]]:
    """The ops that run on a family of GPUs, grouped by what is said of them."""
    grouped: dict[BackEnd, list[str]] = {}
    for name, op in OPS.items():
        if family in op.back_ends:
            grouped.setdefault(op.back_ends[family], []).append(name)
    return grouped


def markdown() -> str:
    lines = ["| architecture | ops | kernels | evidence |", "|---|---|---|---|"]
    for family, chips in FAMILIES.items():
        for back_end, ops in rows(family).items():
            cells = (", ".join(chips), ", ".join(f"`{op}`" for op in ops), *back_end)
            lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


if __name__ == "__main__":
    print(markdown())
