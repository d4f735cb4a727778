"""The names, units and sizes of what is measured, which are those of bench/fsbench."""

import runpy

from harness.commands import BENCH

FSBENCH = runpy.run_path(str(BENCH / "fsbench"))

UNITS: dict[str, str] = {name: unit for name, (unit, _, _) in FSBENCH["WORKLOADS"].items()}
SMALL: int = FSBENCH["SMALL"].size
TINY: int = FSBENCH["TINY"].size

WRITE, READ = "seq_write", "seq_read_cold"
SMALL_WRITE, SMALL_READ = "small_write", "small_read_shuffled_cold"
TINY_WRITE, TINY_READ = "tiny_write", "tiny_read_shuffled_cold"
RANDOM_READ, SNAPSHOT_READ = "rand_read_4k_cold", "snapshot_read_shuffled_cold"
