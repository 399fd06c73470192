"""`python -m benchmarks.chart RESULTS.json CHART.svg`: each model's ratio to its fastest peer."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import matplotlib
import typer
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

STYLE = {
    "font.size": 9,
    "text.parse_math": False,  # a file's name may hold dollar signs
    "svg.fonttype": "none",
    "svg.hashsalt": "chart",  # the same results give the same file
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.spines.left": False,
}


def draw(results: Mapping[str, Any]) -> Figure:
    """Bars grow from 1× on a log scale, so twice as fast is as long as half as fast."""
    ratios = {(row["model"], row["threads"]): row["ratio"] for row in results["rows"]}
    counts = sorted({threads for _, threads in ratios})
    models = sorted(
        dict.fromkeys(model for model, _ in ratios),
        key=lambda model: -(ratios.get((model, counts[0])) or 0),
    )

    figure = Figure((8, 1.3 + 0.16 * len(models) * len(counts)), layout="constrained")
    axes = figure.subplots()
    height = 0.8 / len(counts)
    for index, threads in enumerate(counts):
        series = [ratios.get((model, threads)) for model in models]
        bars = axes.barh(
            [row - 0.4 + (index + 0.5) * height for row in range(len(models))],
            [(ratio or 1) - 1 for ratio in series],
            height,
            left=1,
            label=f"{threads} thread{'s' * (threads > 1)}",
        )
        labels = [f"{ratio:.2f}×" if ratio else "no result" for ratio in series]
        axes.bar_label(bars, labels, padding=2, fontsize=7)

    reach = [1, *filter(None, ratios.values())]
    margin = 1.1 * (max(reach) / min(reach)) ** 0.08
    axes.set_xscale("log", base=2)
    axes.set_xlim(min(reach) / margin, max(reach) * margin)
    axes.xaxis.set_major_locator(LogLocator(2, (1, 1.5)))
    axes.xaxis.set_major_formatter("{x:.3g}×")
    axes.set_xlabel("The fastest peer's time over ours: beyond 1×, we are faster")
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_yticks(range(len(models)), models)
    axes.set_ylim(len(models) - 0.4, -0.6)
    axes.tick_params(axis="y", length=0)
    axes.set_title(results["machine"]["CPU"], loc="left")
    figure.legend(loc="outside lower right", ncols=len(counts), frameon=False)
    return figure


def main(
    results: Annotated[
        Path, typer.Argument(exists=True, help="From `python -m benchmarks --json`.")
    ],
    chart: Annotated[Path, typer.Argument(help="The .svg or .png file to write.")],
) -> None:
    """Draws each model's ratio to its fastest peer, at each number of threads."""
    measured = json.loads(results.read_text("utf-8"))
    if not measured["rows"]:
        raise typer.BadParameter(f"{results} holds no measurements")
    with matplotlib.rc_context(STYLE):
        draw(measured).savefig(chart, metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    typer.run(main)
