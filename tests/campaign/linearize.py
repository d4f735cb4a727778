"""Searches the concurrent history of one name for an order in which its calls could have happened.

A name holds a value, or None. A call with an `error` may take effect at any time after its start,
or never. The search goes through the history once, and keeps every state that is still possible,
with the calls under way that have already taken effect in it.
"""

IMPOSSIBLE = object()


def apply(call, state):
    kind, is_unknown = call["call"], "error" in call
    if kind == "put":
        return call["value"]
    if kind == "get":
        return state if state == call["value"] else IMPOSSIBLE
    can, after = (state is None, call["value"]) if kind == "add" else (state is not None, None)
    if can != (is_unknown or call["done"]):
        return IMPOSSIBLE
    return after if can else state


def finish(calls, states, under_way, ending):
    """The states that can be reached in which `ending` has taken effect."""
    finished, seen, stack = set(), set(states), list(states)
    while stack:
        value, taken = stack.pop()
        if ending in taken:
            finished.add((value, taken - {ending}))
            continue
        for index in under_way - taken:
            state = (apply(calls[index], value), taken | {index})
            if state[0] is not IMPOSSIBLE and state not in seen:
                seen.add(state)
                stack.append(state)
    # An unknown call that has yet to take effect leaves more open than one that has.
    unknown = {index for index in under_way if "error" in calls[index]}
    return {
        (value, taken)
        for value, taken in finished
        if not any((value, taken - {index}) in finished for index in taken & unknown)
    }


def first_impossible(calls):
    """The call that no order explains, or None."""
    calls = [call for call in calls if not (call["call"] == "get" and "error" in call)]
    events = [(call["start"], False, index) for index, call in enumerate(calls)]
    events += [(call["end"], True, i) for i, call in enumerate(calls) if "error" not in call]
    states, under_way = {(None, frozenset())}, set()
    for _, is_end, index in sorted(events):
        if not is_end:
            under_way.add(index)
            continue
        if not (states := finish(calls, states, under_way, index)):
            return calls[index]
        under_way.remove(index)
    return None
