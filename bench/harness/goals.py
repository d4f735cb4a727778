"""The goals that the rows of bench/compare are held to."""

from collections.abc import Iterator

from harness.report import Row
from harness.rounds import Verdict, at_least
from harness.workloads import (
    RANDOM_READ,
    READ,
    SMALL,
    SMALL_READ,
    SMALL_WRITE,
    SNAPSHOT_READ,
    TINY_READ,
    UNITS,
    WRITE,
)

Rows = dict[tuple[str, str], Row]  # By contestant and workload.

CAP = 0.8  # No multiple of a peer needs to exceed this share of the raw disk or fabric.
MOUNT_MULTIPLES = dict.fromkeys(UNITS, 2) | {SNAPSHOT_READ: 4, "list_long_cold": 1, "unlink": 1}


def ahead(what: str, row: Row | None, multiple: float, copies: int = 1) -> Iterator[Verdict]:
    if row is None or row.ratio_to_best_peer is None:
        return
    value, goal, note = row.ratio_to_best_peer, multiple, ""
    # Every copy crosses the one fabric, and lands on the one disk.
    if row.ratio_to_limit and (cap := CAP * value / (row.ratio_to_limit * copies)) < multiple:
        goal, note = cap, f" ({multiple:g}, capped at {CAP:.0%} of the limit)"
    yield Verdict(f"{what}, to the best peer", value, f"at least {goal:.3g}{note}", value >= goal)


def with_one_copy(rows: Rows) -> Iterator[Verdict]:
    def rate(contestant: str, workload: str, scale: float = 1) -> float | None:
        row = rows.get((contestant, workload))
        return row.median * scale if row else None

    for workload, goal in ((READ, 0.8), (WRITE, 0.7)):
        if row := rows.get(("sdk", workload)):
            yield from at_least(f"SDK, {workload}, to the limit", row.ratio_to_limit, 1, goal)

    what, bandwidth = f"loader, {SMALL_READ}", rate("loader", SMALL_READ, SMALL / 1e6)
    yield from at_least(f"{what}, to the SDK's {READ}", bandwidth, rate("sdk", READ), 0.8)
    yield from ahead(what, rows.get(("loader", SMALL_READ)), 10)
    what, files = f"loader, {TINY_READ}", rate("loader", TINY_READ)
    yield from at_least(
        f"{what}, to the disk's random reads", files, rate("disk", RANDOM_READ), 0.5
    )
    yield from ahead(what, rows.get(("loader", TINY_READ)), 25)

    for workload, multiple in MOUNT_MULTIPLES.items():
        yield from ahead(f"mount, {workload}", rows.get(("millrace", workload)), multiple)


def with_three_copies(rows: Rows) -> Iterator[Verdict]:
    for workload in (WRITE, SMALL_WRITE):
        yield from ahead(f"mount, 3 copies, {workload}", rows.get(("millrace", workload)), 2, 3)
