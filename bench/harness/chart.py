"""Draws how the mount and the loader compare with the best peer."""

from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from harness.goals import Rows
from harness.workloads import (
    RANDOM_READ,
    READ,
    SMALL_READ,
    SMALL_WRITE,
    SNAPSHOT_READ,
    TINY_READ,
    TINY_WRITE,
    WRITE,
)

TITLES = {
    WRITE: "Sequential write",
    READ: "Sequential read",
    RANDOM_READ: "Random 4 KiB reads",
    SMALL_WRITE: "Write 115 kB files",
    SMALL_READ: "Read 115 kB files, shuffled",
    SNAPSHOT_READ: "The same in a snapshot",
    TINY_WRITE: "Write 3.9 kB files",
    TINY_READ: "Read 3.9 kB files, shuffled",
    "create_empty": "Create",
    "stat_cold": "Stat",
    "list_long_cold": "List, with stat",
    "unlink": "Unlink",
}
# Mid tones, which show on white and on black.
SERIES = {"loader": ("Loader", "#d9730d"), "millrace": ("Mount", "#2f81f7")}
INK = "#7d8590"
TIMES = "\N{MULTIPLICATION SIGN}"
STYLE: dict[Any, Any] = {
    **dict.fromkeys(("text.color", "axes.labelcolor", "xtick.color", "ytick.color"), INK),
    "svg.fonttype": "none",
    "svg.hashsalt": "millrace",  # Otherwise the ids are random.
    "font.sans-serif": ["DejaVu Sans", "Verdana"],
}


def draw(rows: Rows, path: Path) -> None:
    bars = [
        (contestant, title, row.ratio_to_best_peer)
        for contestant in SERIES
        for workload, title in TITLES.items()
        if (row := rows.get((contestant, workload))) and row.ratio_to_best_peer
    ]
    if not bars:
        raise ValueError("the chart needs the part `compare`, with a peer")
    ratios = [ratio for _, _, ratio in bars]
    with matplotlib.rc_context(STYLE):
        figure = Figure(figsize=(8, 1 + 0.3 * len(bars)), layout="constrained")
        axes = figure.subplots()
        for contestant, (label, colour) in SERIES.items():
            if places := [place for place, bar in enumerate(bars) if bar[0] == contestant]:
                # On a logarithmic axis only 1 is a natural base: a loss points left.
                widths = [ratios[place] - 1 for place in places]
                axes.barh(places, widths, left=1, height=0.7, color=colour, label=label)
        for place, ratio in enumerate(ratios):
            axes.text(max(ratio, 1) * 1.05, place, f"{ratio:.3g}{TIMES}", va="center")
        axes.axvline(1, color=INK, linewidth=1)
        axes.set_xscale("log")
        ticks = [0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50, 100]
        axes.set_xticks(ticks, [f"{tick:g}{TIMES}" for tick in ticks])
        axes.set_xlim(min(*ratios, 1) / 1.2, max(*ratios, 2) * 1.5)
        axes.set_xlabel("Rate, to that of the best peer in each row")
        axes.set_yticks(range(len(bars)), [title for _, title, _ in bars])
        axes.invert_yaxis()
        axes.minorticks_off()
        axes.tick_params(length=0)
        axes.set_frame_on(False)
        axes.legend(loc="lower right", frameon=False)
        figure.savefig(path, transparent=True, metadata={"Date": None, "Creator": None})
