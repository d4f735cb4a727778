"""Turns samples into medians and ratios, and those into Markdown."""

from dataclasses import dataclass
from statistics import median

from harness.contestants import LIMITS, PEERS, Sample
from harness.workloads import (
    RANDOM_READ,
    READ,
    SMALL,
    SMALL_READ,
    SMALL_WRITE,
    SNAPSHOT_READ,
    TINY,
    TINY_READ,
    TINY_WRITE,
    UNITS,
    WRITE,
)

# workload: (the workload whose limit bounds it, that one's units for each of its own)
BOUNDS = {
    WRITE: (WRITE, 1.0),
    READ: (READ, 1.0),
    RANDOM_READ: (RANDOM_READ, 1.0),
    SMALL_WRITE: (WRITE, SMALL / 1e6),
    SMALL_READ: (READ, SMALL / 1e6),
    SNAPSHOT_READ: (READ, SMALL / 1e6),
    TINY_WRITE: (WRITE, TINY / 1e6),
    TINY_READ: (READ, TINY / 1e6),
}


@dataclass
class Row:
    workload: str
    contestant: str
    unit: str
    rates: list[float]  # One for each round that succeeded.
    median: float
    cpu: float
    cpu_unit: str
    ratio_to_best_peer: float | None = None
    ratio_to_limit: float | None = None


def summarise(samples: dict[str, list[Sample]]) -> list[Row]:
    rows = []
    for workload, unit in UNITS.items():
        for name, taken in samples.items():
            if mine := [sample for sample in taken if sample.workload == workload]:
                rates = [sample.rate for sample in mine]
                cpu = median(sample.cpu for sample in mine)
                cpu_unit = "s/GB" if unit == "MB/s" else "s/kop"
                rows.append(Row(workload, name, unit, rates, median(rates), cpu, cpu_unit))

    def medians(workload: str, names: tuple[str, ...]) -> list[float]:
        return [row.median for row in rows if row.workload == workload and row.contestant in names]

    for row in rows:
        if row.contestant in LIMITS:
            continue
        # A peer's nearest thing to a snapshot is the files themselves.
        if peers := medians(SMALL_READ if row.workload == SNAPSHOT_READ else row.workload, PEERS):
            row.ratio_to_best_peer = row.median / max(peers)
        if row.workload in BOUNDS:
            bound, scale = BOUNDS[row.workload]
            names = ("disk",) if bound == RANDOM_READ else LIMITS
            if len(limits := medians(bound, names)) == len(names):
                row.ratio_to_limit = row.median * scale / min(limits)
    return rows


def markdown(rows: list[Row], warm: bool) -> str:
    def show(value: float | None, form: str) -> str:
        return "" if value is None else form.format(value)

    table = [["Workload", "Contestant", "Median", "Range", "CPU", "To best peer", "To limit"]]
    previous = None
    for row in rows:
        title = row.workload.replace("_cold", "_warm") if warm else row.workload
        table.append(
            [
                "" if row.workload == previous else f"{title}, {row.unit}",
                row.contestant,
                f"{row.median:,.0f}",
                f"{min(row.rates):,.0f} to {max(row.rates):,.0f}",
                f"{row.cpu:.2f} {row.cpu_unit}",
                show(row.ratio_to_best_peer, "{:.2f}"),
                show(row.ratio_to_limit, "{:.0%}"),
            ]
        )
        previous = row.workload

    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    is_text = [column < 2 for column in range(len(widths))]
    columns = list(zip(widths, is_text, strict=True))
    table.insert(1, ["-" * width if text else ":".rjust(width, "-") for width, text in columns])
    lines = []
    for cells in table:
        padded = (
            cell.ljust(width) if text else cell.rjust(width)
            for cell, (width, text) in zip(cells, columns, strict=True)
        )
        lines.append(f"| {' | '.join(padded)} |")
    return "\n".join(lines)
