import errno

import millrace
import pytest

TEAM = "millrace:///team"


@pytest.fixture(autouse=True)
def team(cluster):
    millrace.makedirs(TEAM)


def test_limits_change_one_at_a_time():
    assert millrace.get_quota(TEAM) == millrace.Quota(0, 0, None, None)
    assert millrace.set_quota(TEAM, bytes=2**64 - 1) == (0, 0, 2**64 - 1, None)
    assert millrace.set_quota(TEAM, files=5) == (0, 0, 2**64 - 1, 5)
    assert millrace.set_quota(TEAM, bytes=0) == (0, 0, None, 5)
    with millrace.open(f"{TEAM}/file", "wb", buffering=0) as file:
        file.write(b"buffered")
        assert millrace.get_quota(TEAM).used_bytes == 8


def test_an_atomic_write_needs_room_only_for_the_difference():
    millrace.set_quota(TEAM, bytes=100_000)

    def save(name, size):
        with millrace.open(f"{TEAM}/{name}", "wb", atomic=True) as file:
            file.write(bytes(size))

    save("model", 80_000)
    save("model", 90_000)
    for name, size in [("model", 100_001), ("other", 10_001)]:
        with pytest.raises(OSError, match="quota") as failure:
            save(name, size)
        assert failure.value.errno == errno.EDQUOT
    assert millrace.get_quota(TEAM) == (90_000, 1, 100_000, None)


def test_bad_input():
    for limit in (-1, 2**64):
        with pytest.raises(ValueError, match="bytes must be"):
            millrace.set_quota(TEAM, bytes=limit)
    with pytest.raises(TypeError):
        millrace.set_quota(TEAM, files=1.5)
    with pytest.raises(FileNotFoundError):
        millrace.get_quota(f"{TEAM}/missing")
    assert millrace.get_quota(TEAM) == (0, 0, None, None)
