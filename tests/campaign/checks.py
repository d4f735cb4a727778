"""What must hold of a history, and of the files that it leaves. Each check yields its findings."""

from collections import Counter, defaultdict

from faults import CONTROL
from linearize import first_impossible
from worker import RECORD, scribbled, unseal


def of_kind(calls, kind):
    return [call for call in calls if call["call"] == kind]


def records(data, size):
    return [unseal(data[at : at + size]) for at in range(0, len(data), size)]


def is_excused(call, faults, lapses):
    """Calls wait through a fault. Only a few may make one fail."""

    def met(kind, victim=None, after=0):
        return any(
            fault["kind"] == kind
            and victim in (None, *fault["victims"])
            and fault["start"] - 1 < call["end"]
            and call["start"] < fault["end"] + after
            for fault in faults
        )

    error, client = call["error"], call["client"]
    if error == "ECHILD":  # A command, which is a client of its own.
        if "ended its registration" in call["message"]:
            return any(met(kind, client) for kind in CONTROL)
        if "cannot reach" in call["message"]:
            return any(met(kind, after=5) for kind in CONTROL)
        return "space" in call["message"] and met("fill a target's drive", after=5)
    if error in ("ENOTCONN", "ECONNABORTED"):
        return met("kill a mount", client, after=1)
    if error == "ENOSPC":
        return met("fill a target's drive", after=5)
    has_lapsed = any(
        host == client and call["start"] - 2 < when < call["end"] + 2 for host, when in lapses
    )
    return has_lapsed and error in ("EIO", "ESTALE")


def check_calls(calls, faults, lapses):
    for host, when in lapses:
        if not any(host in f["victims"] and f["start"] < when < f["end"] + 20 for f in faults):
            yield f"{host} lost its registration at {when:.1f}, though no fault was aimed at it"
    for call in calls:
        if "wrong" in call:
            yield f"wrong bytes: {call}"
        if "error" in call and not is_excused(call, faults, lapses):
            yield f"a call failed without cause: {call}"


def check_names(calls):
    by_name = defaultdict(list)
    for call in calls:
        if "name" in call:
            by_name[call["name"]].append(call)
    for name, history in sorted(by_name.items()):
        if call := first_impossible(history):
            yield f"no order of the calls on {name} explains {call}"


def check_log(calls, data):
    appends = {call["value"]: call for call in of_kind(calls, "append")}
    found = records(data, RECORD)
    counts = Counter(found)
    for value, count in counts.items():
        if value not in appends or count > 1:
            yield f"the log has {value!r} {count} times"
    for value, call in appends.items():
        if "error" not in call and value not in counts:
            yield f"an acknowledged append is lost: {call}"
    latest_start = 0
    for call in (appends[value] for value in found if value in appends):
        if "error" not in call and call["end"] < latest_start:
            yield f"an append lies behind one that began after it had ended: {call}"
        latest_start = max(latest_start, call["start"])


def check_counter(calls, data):
    """Two holders of the lock would have written at the same place."""
    found = dict(enumerate(records(data, 64)))
    for call in of_kind(calls, "count"):
        if "error" not in call and "number" in call and found.get(call["number"]) != call["value"]:
            yield f"what was written under a lock is now {found.get(call['number'])}: {call}"


def check_own_files(calls, mount):
    expected = defaultdict(bytes)
    for call in of_kind(calls, "scribble"):
        if "error" in call:  # It is the file's last.
            expected.pop(call["path"], None)
        else:
            expected[call["path"]] = scribbled(expected[call["path"]], call)
    for path, contents in expected.items():
        if (mount / path).read_bytes() != contents:
            yield f"{path} has other bytes than were written"
