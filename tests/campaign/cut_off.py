"""For bench/failover: cuts off the leader of the campaign's cluster, so many times, and prints how
long the next create takes. Run it in the namespaces that `run` makes."""

import os
import sys
import time
from pathlib import Path

from testbed import CLIENTS, HOSTS, Testbed, dropping


def main(directory, times):
    bed = Testbed(Path(directory), ["--copies=2"])
    bed.boot()
    for number in range(int(times)):
        leader = bed.await_metads()
        pairs = [(leader, other)[::way] for other in HOSTS if other != leader for way in (1, -1)]
        with dropping(pairs):
            start = time.monotonic()
            (bed.directory / CLIENTS[0] / str(number)).touch(exist_ok=False)
            print(time.monotonic() - start, flush=True)
    os._exit(0)


if __name__ == "__main__":
    main(*sys.argv[1:])
