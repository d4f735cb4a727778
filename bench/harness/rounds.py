"""What the benchmarks with goals share: turns, rounds, verdicts and the report."""

import argparse
import json
import os
import shutil
import signal
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Protocol

from harness.commands import BENCH, BenchError, run, say
from harness.contestants import Settings

Samples = dict[str, list[float]]


@dataclass(frozen=True)
class Verdict:
    what: str
    value: float
    goal: str
    met: bool


def at_least(what: str, top: float | None, bottom: float | None, goal: float) -> Iterator[Verdict]:
    """Judges a ratio, if both of its parts were measured."""
    if top and bottom:
        yield Verdict(what, top / bottom, f"at least {goal:,g}", top >= goal * bottom)


def under(what: str, value: float | None, goal: float) -> Iterator[Verdict]:
    if value is not None:
        yield Verdict(what, value, f"under {goal:,g}", value < goal)


def print_verdicts(verdicts: Iterable[Verdict]) -> None:
    print("| Compared | Value | Goal | Met |\n|---|--:|---|---|")
    for one in verdicts:
        print(f"| {one.what} | {one.value:,.2f} | {one.goal} | {'yes' if one.met else 'NO'} |")


def new_parser(description: str | None) -> argparse.ArgumentParser:
    return argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def numbers(text: str) -> list[int]:
    return sorted({positive(word) for word in text.split(",")})


class Cluster(Protocol):
    directory: Path

    def stop(self) -> None: ...


class Rounds:
    @staticmethod
    def parse(
        parser: argparse.ArgumentParser, *, copies: bool = True, warm: bool = True
    ) -> argparse.Namespace:
        """Adds the common options, but for those that are turned off."""
        add = parser.add_argument
        add("--rounds", type=positive, default=3, help="default 3")
        if copies:
            add("--copies", type=int, default=1, choices=(1, 2, 3), help="of the data (default 1)")
        if warm:
            add("--warm", action="store_true", help="restart nothing and drop no cache")
        add(
            "--dir", type=Path, default="/var/tmp", help="on the disk to measure (default /var/tmp)"
        )
        add("--json", action="store_true", help="print JSON instead of Markdown")
        args = parser.parse_args()
        if not args.dir.is_dir():
            parser.error(f"{args.dir} is not a directory")
        return args

    def __init__(self, args: argparse.Namespace) -> None:
        self.args = args
        self.directory = Path(tempfile.mkdtemp(prefix="bench-", dir=args.dir.resolve()))
        self.settings = Settings([], 0, vars(args).get("copies", 1), vars(args).get("warm", False))
        self.samples: Samples = defaultdict(list)
        self.failures: list[str] = []

    def note(self, what: str, value: float) -> None:
        say(f"  {what}: {value:,.2f}")
        self.samples[what].append(value)

    def note_bandwidth(self, what: str, rate: float, cpu: float) -> None:
        self.note(f"{what}, MB/s", rate)
        self.note(f"{what}, CPU s/GB", cpu)

    def sdk_job(self, *arguments: object, prefix: Sequence[str | Path] = ()) -> list[float]:
        """Runs a job of sdk_jobs.py on the cluster that was made last."""
        output = run(*prefix, sys.executable, BENCH / "sdk_jobs.py", *map(str, arguments))
        return [float(word) for word in output.split()]

    def alternate[T](self, items: Sequence[T]) -> Iterator[Sequence[T]]:
        """The order in each round. Every other runs backwards, so that a drift favours nobody."""
        for number in range(self.args.rounds):
            yield items[::-1] if number % 2 else items

    @contextmanager
    def turn[T: Cluster](self, name: str, contestant: T) -> Iterator[T]:
        """A failure ends only this turn."""
        contestant.directory.mkdir()
        try:
            yield contestant
        except BenchError as error:
            say(f"  {error}")
            self.failures.append(f"{name}: {error}")
        finally:
            contestant.stop()
            shutil.rmtree(contestant.directory)
            os.sync()  # So that the next turn does not pay for this one.

    def measure(self, parts: Iterable[Callable[[], None]]) -> None:
        for number in (signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, signal.default_int_handler)
        start = time.monotonic()
        try:
            for part in parts:
                part()
        except (BenchError, OSError) as error:
            self.failures.append(str(error))
        except KeyboardInterrupt:
            self.failures.append("interrupted")
        if (self.directory / "turn").exists():
            self.failures.append(f"{self.directory} is left behind, and may still be in use")
        else:
            shutil.rmtree(self.directory)
        say(f"done in {time.monotonic() - start:.0f} s")

    def medians(self) -> dict[str, float]:
        return {what: median(values) for what, values in self.samples.items()}

    def report(self, verdicts: Iterable[Verdict]) -> int:
        """Returns the exit status."""
        args = self.args
        file_system = run("findmnt", "-no", "FSTYPE", "--target", args.dir).split()[-1]
        options = {name: value for name, value in vars(args).items() if name not in ("dir", "json")}
        setup = {"file_system": file_system, **options}
        if args.json:
            goals = [vars(verdict) for verdict in verdicts]
            report = {"samples": self.samples, "goals": goals, "failures": self.failures}
            print(json.dumps({"settings": setup, **report}, indent=2))
        else:
            print(", ".join(f"{name}: {value}" for name, value in setup.items()))
            print("\n| Measured | Median | Range |\n|---|--:|--:|")
            for what, values in self.samples.items():
                print(
                    f"| {what} | {median(values):,.2f} | {min(values):,.2f} to {max(values):,.2f} |"
                )
            print()
            print_verdicts(verdicts)
            for failure in self.failures:
                print(f"\nFailed: {failure}")
        return 1 if self.failures else 0
