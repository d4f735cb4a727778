"""Objects in forked and spawned processes, and the relay that the former need."""

import machine
import pytest
from scripts import relays, samples, write_script

SCRIPT = """
import faulthandler, multiprocessing, sys, zlib
import millrace

faulthandler.enable()

def work(dataset, loader, file, buffer, name):
    with millrace.open(f"millrace:///{name}", "wb", atomic=True) as out:
        out.write(bytes(dataset[39]) * 40)
    total = sum(zlib.crc32(sample) for batch in loader for sample in batch)
    (written,) = millrace.read_many([f"millrace:///{name}"])
    file.seek(5)
    return total, zlib.crc32(written), zlib.crc32(file.read()), zlib.crc32(buffer)

def child(expected, depth, method, *objects):
    assert work(*objects, f"depth-{depth}") == expected
    if depth < 2:
        start(expected, depth + 1, method, *objects[:3], objects[0][30])
        assert work(*objects, "again") == expected

def start(*arguments):
    process = multiprocessing.get_context(arguments[2]).Process(target=child, args=arguments)
    process.start()
    process.join()
    assert process.exitcode == 0, process.exitcode

if __name__ == "__main__":
    dataset = millrace.Dataset(sys.argv[1])
    file = millrace.open(sys.argv[1] + "/00/0039", "rb")
    objects = dataset, millrace.Loader(dataset, 9, shuffle=True), file, dataset[30]
    unfinished = millrace.open("millrace:///unfinished", "wb", atomic=True)
    unfinished.write(b"the parent's")
    child(work(*objects, "first"), 0, sys.argv[2], *objects)
    unfinished.close()
    assert millrace.read_many(["millrace:///unfinished"]) == [b"the parent's"]
"""

FORKED = """
import os, sys, time
import millrace

dataset = millrace.Dataset(sys.argv[1])
first = bytes(dataset[30])
if os.fork() == 0:
"""


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_objects_work_in_children_and_grandchildren(either, scratch, method):
    machine.run(*write_script(scratch, SCRIPT), either(samples(60)), method)
    assert relays() == []


def test_a_child_may_exit_with_all_that_it_inherited(store, scratch):
    script = (
        FORKED
        + """
    sys.exit()
assert os.wait()[1] == 0
assert millrace.Dataset(sys.argv[1])[30] == dataset[30] == first
"""
    )
    machine.run(*write_script(scratch, script), store(samples(60)))


def test_a_relay_outlasts_metad_and_a_target_and_ends_with_its_process(cluster, store, scratch):
    script = (
        FORKED
        + """
    print(dataset[30] == first, os.getpid(), flush=True)
    while not os.path.exists(sys.argv[2]):
        time.sleep(0.05)
    print(list(millrace.Dataset("millrace:///data")) == list(dataset), flush=True)
    time.sleep(1000)
os.wait()
"""
    )
    process = machine.start(*write_script(scratch, script), store(samples(60)), scratch / "go")

    def next_answer():
        return next(
            line for line in process.stdout if "warning" not in line.lower() and "fork" not in line
        ).split()

    is_right, child = next_answer()
    assert is_right == "True" and len(relays()) == 1
    cluster.kill("metad-0")
    cluster.up()
    cluster.kill("stored-0")
    (scratch / "go").touch()
    assert next_answer() == ["True"]
    machine.kill(int(child))
    machine.eventually(lambda: relays() == [])
    assert process.wait() == 0


def test_a_missing_relay_is_explained(store, scratch, monkeypatch):
    monkeypatch.setenv("MILLRACE_RELAY", str(scratch / "nowhere"))
    result = machine.run(
        *write_script(scratch, FORKED + "    dataset[0]\nos.wait()"), store(samples(60))
    )
    assert "a forked process needs" in result.stderr


def test_a_relay_ignores_a_jobs_signals_and_its_death_is_reported_at_once(store, scratch):
    script = (
        FORKED
        + """
    dataset[0]
    (relay,) = map(int, open(f"/proc/self/task/{os.getpid()}/children").read().split())
    for number in (1, 2, 10, 12, 15):
        os.kill(relay, number)
        assert dataset[30] == first
    os.kill(relay, 9)
    for call in (lambda: dataset[30], lambda: millrace.open("millrace:///new", "w")):
        try:
            call()
        except OSError as error:
            print(error)
    sys.exit()
assert os.wait()[1] == 0
"""
    )
    result = machine.run(*write_script(scratch, script), store(samples(60)))
    assert result.stdout.count("millrace-relay has ended") == 2


def test_python_may_end_while_a_daemon_thread_reads(store, scratch):
    script = """
        import contextlib, sys, threading, time, millrace
        dataset = millrace.Dataset(sys.argv[1])
        def read():
            while True:
                with contextlib.suppress(OSError):
                    list(dataset)
        for _ in range(3):
            threading.Thread(target=read, daemon=True).start()
        time.sleep(0.2)
    """
    path = store(samples(60))
    for _ in range(5):
        machine.run(*write_script(scratch, script), path)
