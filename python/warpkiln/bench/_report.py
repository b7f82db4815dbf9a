"""Results as a table, as JSON and as a plot."""

import json
import statistics
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from warpkiln.bench._suite import OURS, Result


def _by_group(results: Sequence[Result]) -> dict[str, list[Result]]:
    groups: dict[str, list[Result]] = {}
    for result in results:
        groups.setdefault(f"{result.suite}: {result.group}", []).append(result)
    return groups


def _ratios(results: Sequence[Result]) -> list[float]:
    return [result.ratio for result in results if result.ratio]


def _row(result: Result) -> list[str]:
    ours, peer = result.us[OURS], result.best_peer
    return [
        result.label,
        f"{ours:.1f}",
        f"{result.bytes / ours / 1e6:.2f}",
        f"{result.flops / ours / 1e6:.0f}" if result.flops else "-",
        *([f"{result.us[peer]:.1f}", f"{result.ratio:.2f}", peer] if peer else ["-"] * 3),
        " + ".join(result.kernels),
    ]


def _summary(results: Sequence[Result]) -> list[str]:
    lines = []
    if ratios := _ratios(results):
        lines.append(
            f"geometric mean {statistics.geometric_mean(ratios):.3f}x over {len(ratios)} cases,"
            f" from {min(ratios):.2f}x to {max(ratios):.2f}x"
        )
    first = results[0]
    for name in (name for name in first.us if name.startswith(f"{OURS} ")):
        if ratios := [
            r.us[r.best_peer] / r.us[name] for r in results if r.best_peer and name in r.us
        ]:
            lines.append(f"{name}: {statistics.geometric_mean(ratios):.3f}x")
    if first.host_us:
        times = ", ".join(f"{name} {us:.1f}" for name, us in first.host_us.items())
        lines.append(f"host time of an eager call ({first.label}), in us: {times}")
    for name, reason in first.absent.items():
        if all(name in result.absent for result in results):
            lines.append(f"without {name}: {reason}")
    return lines


def table(results: Sequence[Result]) -> str:
    lines = []
    for title, group in _by_group(results).items():
        rows = [["case", "us", "TB/s", "TFLOP/s", "peer us", "ratio", "best peer", "our kernels"]]
        rows += map(_row, group)
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines.append(title)
        for row in rows:
            cells = zip(row, "<>>>>><<", widths, strict=True)
            lines.append("  ".join(f"{cell:{side}{width}}" for cell, side, width in cells).rstrip())
        lines += [*_summary(group), ""]
    return "\n".join(lines)


def write_json(path: Path, machine: dict[str, str | None], results: Sequence[Result]) -> None:
    """One case a line, so that two runs compare well."""
    cases = ",\n".join(json.dumps(asdict(result)) for result in results)
    path.write_text(f'{{"machine": {json.dumps(machine)},\n"results": [\n{cases}\n]}}\n')


def write_plot(path: Path, title: str, results: Sequence[Result]) -> None:
    """A bar for each case: the ratio to the best peer, or our time where a group has no peer."""
    from matplotlib.figure import Figure

    groups = _by_group(results)
    figure = Figure(figsize=(11, 0.4 + 2.8 * len(groups)), layout="constrained")
    figure.suptitle(title)
    panels = figure.subplots(len(groups), squeeze=False)[:, 0]
    for axes, (name, group) in zip(panels, groups.items(), strict=True):
        if ratios := _ratios(group):
            labels = [result.label for result in group if result.ratio]
            colors = ["tab:blue" if ratio >= 1 else "tab:red" for ratio in ratios]
            axes.bar(labels, [ratio - 1 for ratio in ratios], bottom=1, color=colors)
            axes.axhline(1, color="black", linewidth=0.8)
            axes.set_ylabel("best peer's time / ours")
            name += f" (geometric mean {statistics.geometric_mean(ratios):.2f}x)"
        else:
            axes.bar([result.label for result in group], [result.us[OURS] for result in group])
            axes.set_ylabel("microseconds")
        axes.set_title(name, fontsize=10)
        axes.tick_params(axis="x", labelrotation=90, labelsize=7)
    figure.savefig(path, dpi=90)
