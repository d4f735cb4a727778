import itertools
import random
from pathlib import Path

import checks
import linearize
import machine
import pytest
from cluster import can_mount
from plants import PLANTS, ROOT
from worker import RECORD, sealed


@pytest.mark.limit(900)
def test_two_minutes_of_faults(scratch, monkeypatch):
    machine.need_root()
    machine.need(can_mount(), "access to /dev/fuse")
    monkeypatch.setenv("TMPDIR", str(scratch))
    output = machine.run(Path(__file__).with_name("run"), "--seed=3", "--duration=120").stdout
    assert "seed 3 is clean" in output


@pytest.mark.parametrize("name", PLANTS)
def test_each_plant_still_has_its_place(name):
    path, right, *_ = PLANTS[name]
    assert (ROOT / path).read_text().count(right) == 1


def has_an_order(calls):
    """By trying every one."""

    def fits(order):
        state = None
        for at, call in enumerate(order):
            if any("error" not in later and later["end"] < call["start"] for later in order[at:]):
                return False
            if (state := linearize.apply(call, state)) is linearize.IMPOSSIBLE:
                return False
        return True

    choices = [[[call], []] if "error" in call else [[call]] for call in calls]
    subsets = (list(itertools.chain(*chosen)) for chosen in itertools.product(*choices))
    return any(fits(order) for subset in subsets for order in itertools.permutations(subset))


def test_the_search_agrees_with_brute_force():
    rng = random.Random(1)
    verdicts = set()
    for _ in range(1500):
        calls = []
        for _ in range(5):
            kind, start = rng.choice(["put", "get", "add", "delete"]), rng.random()
            value = rng.choice(["a", "b", None] if kind == "get" else ["a", "b"])
            call = {"call": kind, "value": value, "done": rng.random() < 0.5, "start": start}
            call["end"] = start + rng.random() / 2
            calls.append(call | ({"error": "EIO"} if rng.random() < 0.25 else {}))
        verdicts.add(expected := has_an_order(calls))
        assert (linearize.first_impossible(calls) is None) == expected, calls
    assert verdicts == {True, False}


def test_a_stale_read_has_no_order_unless_the_write_timed_out():
    put = {"call": "put", "value": "a", "start": 1, "end": 2}
    stale = {"call": "get", "value": None, "start": 3, "end": 4}
    fresh = {"call": "get", "value": "a", "start": 5, "end": 6}
    assert linearize.first_impossible([put, stale, fresh]) is stale
    assert linearize.first_impossible([put | {"error": "EIO"}, stale, fresh]) is None


@pytest.mark.parametrize(
    ("log", "findings"), [("ab", 0), ("abc", 0), ("a", 1), ("abb", 1), ("ba", 1), ("abx", 1)]
)
def test_appends_must_be_there_once_and_in_order(log, findings):
    calls = [
        {"call": "append", "value": value, "start": 2 * at + 1, "end": 2 * at + 2}
        for at, value in enumerate("abc")
    ]
    calls[2]["error"] = "EIO"
    data = b"".join(sealed(value, RECORD) for value in log)
    assert len(list(checks.check_log(calls, data))) == findings
