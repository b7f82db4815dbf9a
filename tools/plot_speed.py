"""Draws the README's plot from the times in docs/benchmarks. It needs matplotlib."""

import json
from pathlib import Path

from matplotlib.figure import Figure

FOLDER = Path(__file__).resolve().parents[1] / "docs/benchmarks"


def rates() -> dict[str, dict[str, float]]:
    """Each case's tokens a second: the peer's, then ours."""
    cases = {}
    for model, ms in json.loads((FOLDER / "vllm-h100.json").read_text())["median_ms"].items():
        for batch in (1, 16, 64):
            theirs, ours = (1e3 * batch / each for each in ms[f"{batch}x128"])
            cases[f"vLLM, {model}\nbatch {batch}"] = {"stock": theirs, "warpkiln": ours}
    for result in json.loads((FOLDER / "model-h100.json").read_text())["results"]:
        if compiled := result["us"].get("transformers compiled"):
            title = f"transformers, {result['group'].split(',')[0]}\nbatch {result['label'][:-2]}"
            ours = 1e6 / result["us"]["warpkiln"]
            cases[title] = {"compiled bf16": 1e6 / compiled, "warpkiln": ours}
    return cases


def main() -> None:
    cases = rates()
    figure = Figure(figsize=(2.8 * len(cases), 3.2), layout="constrained")
    figure.suptitle("Tokens a second on an H100")
    for axes, (title, pair) in zip(figure.subplots(1, len(cases)), cases.items(), strict=True):
        theirs, ours = pair.values()
        bars = axes.bar(list(pair), [theirs, ours], color=["tab:gray", "tab:blue"])
        axes.bar_label(bars, fmt="{:,.0f}")
        axes.set_title(f"{title}: {ours / theirs:.2f}x", fontsize=11)
        axes.set_yticks([])
        axes.margins(x=0.2, y=0.15)
        axes.spines[["left", "right", "top"]].set_visible(False)
    figure.savefig(FOLDER / "tokens-h100.png", dpi=90)


if __name__ == "__main__":
    main()
