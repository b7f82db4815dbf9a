"""Draws the README's plot from the times in docs/benchmarks. It needs matplotlib."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure

FOLDER = Path(__file__).resolve().parents[1] / "docs/benchmarks"


class Panel(NamedTuple):
    title: str
    peer: str
    ms: dict[int, list[float]]  # A step at each batch: the peer's time, then ours.


def panels() -> Iterator[Panel]:
    served = json.loads((FOLDER / "vllm.json").read_text())
    for model, ms in served["median_ms"].items():
        steps = {batch: ms[f"{batch}x128"] for batch in (1, 16, 64)}
        yield Panel(f"{model}\nvLLM, {served['gpu'][model]}", "stock", steps)
    for result in json.loads((FOLDER / "model-h100.json").read_text())["results"]:
        if compiled := result["us"].get("transformers compiled"):
            times = {int(result["label"][:-2]): [compiled / 1e3, result["us"]["warpkiln"] / 1e3]}
            model = result["group"].split(",")[0]
            yield Panel(f"{model}\ntransformers, H100", "compiled bf16", times)


def draw(axes: Axes, panel: Panel) -> None:
    """Heights are relative to the peer's, since the rates of batches differ so much."""
    for place, (batch, (theirs, ours)) in enumerate(panel.ms.items()):
        bars = axes.bar(
            [place - 0.2, place + 0.2],
            [1, theirs / ours],
            width=0.4,
            color=["tab:gray", "tab:blue"],
            label=None if place else [panel.peer, "warpkiln"],
        )
        axes.bar_label(bars, [f"{1e3 * batch / ms:,.0f}" for ms in (theirs, ours)], fontsize=9)
    ticks = [f"batch {batch}\n{theirs / ours:.2f}x" for batch, (theirs, ours) in panel.ms.items()]
    axes.set_xticks(range(len(ticks)), ticks)
    axes.set_title(panel.title, fontsize=11)
    axes.set_yticks([])
    axes.margins(y=0.3)
    axes.legend(loc="upper center", ncols=2, frameon=False, fontsize=9)
    axes.spines[["left", "right", "top"]].set_visible(False)


def main() -> None:
    drawn = list(panels())
    widths = [len(panel.ms) + 4 for panel in drawn]
    figure = Figure(figsize=(0.5 * sum(widths), 3.4), layout="constrained")
    figure.suptitle("Tokens a second")
    for axes, panel in zip(figure.subplots(1, len(drawn), width_ratios=widths), drawn, strict=True):
        draw(axes, panel)
    figure.savefig(FOLDER / "tokens.png", dpi=90)


if __name__ == "__main__":
    main()
