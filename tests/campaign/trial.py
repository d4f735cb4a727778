"""One seed of the campaign, from the first daemon to the last check. It leaves result.json."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from pathlib import Path

import checks
import faults
import worker
from testbed import CLIENTS, HOSTS, S3, TARGETS, Finding, Testbed, insist, on

LAYOUTS = [["--copies=2"], ["--erasure=2+1"], ["--copies=3"]]
MOVE_DATA = ("write", "get", "append", "scribble", "compare")
WORKERS = {f"{client}{letter}": client for client in CLIENTS for letter in "ab"}


class Trial:
    def __init__(self, directory, seed):
        self.directory, self.seed = directory, seed
        self.bed = Testbed(directory, LAYOUTS[seed % len(LAYOUTS)])
        self.faults, self.findings = [], []

    def note_fault(self, fault):
        self.faults.append(fault)
        with (self.directory / "faults.log").open("a") as log:
            print(time.strftime("%T"), fault, file=log)

    def start_workers(self):
        mount = self.directory / CLIENTS[0]
        worker.lay_out(mount)
        for name in WORKERS:
            (mount / name / "own").mkdir(parents=True)
        command = [sys.executable, worker.__file__]
        return [
            subprocess.Popen([*on(host), *command, self.directory / host, name, str(self.seed)])
            for name, host in WORKERS.items()
        ]

    def break_things(self, seconds):
        deadline = time.monotonic() + seconds
        pool = ThreadPoolExecutor()
        lanes = [
            pool.submit(faults.run_lane, self.bed, lane, self.seed, deadline, self.note_fault)
            for lane in (faults.CONTROL, faults.DATA)
        ]
        for lane in wait(lanes, return_when=FIRST_EXCEPTION).done:
            lane.result()

    def calls(self):
        files = sorted(self.directory.glob("*.history"))
        return [json.loads(line) for file in files for line in file.read_text().split("\n")[:-1]]

    def check_history(self):
        calls = self.calls()
        for fault in self.faults:
            fault.setdefault("end", time.monotonic())
        self.findings += checks.check_calls(calls, self.faults, self.bed.lapses)
        self.findings += checks.check_names(calls)

    def check_files(self):
        """Through a new mount, which has nothing cached."""
        host = CLIENTS[0]
        self.bed.signal(host, signal.SIGTERM)
        self.bed.await_clean_end(host)
        self.bed.start(host)
        mount = self.directory / host
        with (self.directory / "last.history").open("w") as history:
            reader = worker.Worker(mount, "last", self.seed, history)
            for name in (*worker.BUSY, *worker.CALM, *worker.FLAGS):
                reader.get(name)
        calls = self.calls()
        self.findings += checks.check_log(calls, (mount / "log").read_bytes())
        self.findings += checks.check_counter(calls, (mount / "counter").read_bytes())
        self.findings += checks.check_own_files(calls, mount)

    def check_space(self):
        mount = self.directory / CLIENTS[0]
        for name in WORKERS:
            for snapshot in os.listdir(mount / name / "own/.snapshots"):
                self.bed.millrace("snapshot", "delete", mount / name / "own", snapshot, check=True)
        for entry in mount.iterdir():
            shutil.rmtree(entry) if entry.is_dir() else entry.unlink()

        def is_empty():
            status = self.bed.status()
            used = sum(t["used_bytes"] for t in status["targets"] if t["stage"] != "removed")
            objects = sum(tier["objects"] + tier["dead_objects"] for tier in status["tiers"])
            return (status["inodes"], status["blobs"]["total"], used, objects) == (1, 0, 0, 0)

        insist("all space to be freed", is_empty)
        self.bed.millrace("fsck", check=True)

    def run(self, seconds):
        self.bed.boot()
        workers = self.start_workers()
        self.break_things(seconds)
        (self.directory / "stop").touch()
        if seconds >= 60 and self.bed.most_offloaded == 0:
            self.findings.append("the policy has offloaded nothing")
        insist("the last calls to end", lambda: all(one.poll() is not None for one in workers))
        self.findings += ["a worker has crashed" for one in workers if one.returncode != 0]
        self.bed.await_rest()
        self.bed.millrace("fsck", "--data", check=True)
        self.bed.millrace("tier", "offload", "millrace:///", "cold", check=True)
        self.check_files()
        self.check_space()
        for host in HOSTS:
            self.bed.check_running(host)

    def result(self):
        calls = self.calls()

        def has_struck(fault):
            victim = fault["victims"][0]
            return any(
                call["start"] < fault["start"] < call["end"]
                and "idle" not in call
                and (victim not in CLIENTS or call["client"] == victim)
                and (victim not in (*TARGETS, S3) or call["call"] in MOVE_DATA)
                for call in calls
            )

        logs = "".join(log.read_text() for log in self.directory.glob("metad-*.log"))
        return {
            "findings": self.findings,
            "faults": Counter(fault["kind"] for fault in self.faults),
            "struck": Counter(fault["kind"] for fault in self.faults if has_struck(fault)),
            "counts": {
                "calls": len(calls),
                "with an unknown outcome": sum("error" in call for call in calls),
                "blobs in S3 at once": self.bed.most_offloaded,
                "elections": logs.count("leading in term"),
                "registrations ended": len(self.bed.lapses),
            },
        }


def main(directory, seed, seconds):
    trial = Trial(Path(directory), int(seed))
    os.environ["MILLRACE_CLUSTER"] = str(trial.bed.file)
    os.environ["MILLRACE_MANIFEST_CACHE"] = f"{directory}/manifests"
    try:
        trial.run(int(seconds))
    except (Finding, OSError) as finding:
        trial.findings.append(str(finding))
    trial.check_history()
    (trial.directory / "result.json").write_text(json.dumps(trial.result()))
    os._exit(0)  # A lane may be stuck.


if __name__ == "__main__":
    main(*sys.argv[1:])
