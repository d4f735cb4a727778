"""File system calls in the form that tests want, and those that Python lacks."""

import contextlib
import ctypes
import errno
import os
import stat

import machine
from contents import MIB, assert_holds

RENAME_NOREPLACE, RENAME_EXCHANGE, RENAME_WHITEOUT = 1, 2, 4
KEEP_SIZE, PUNCH_HOLE, COLLAPSE_RANGE, ZERO_RANGE = 1, 2, 8, 16

_AT_FDCWD = -100
_libc = ctypes.CDLL(None, use_errno=True)


def outcome(function, *args, **kwargs):
    """Makes a call, and returns "ok" or the name of its errno."""
    try:
        function(*args, **kwargs)
    except OSError as error:
        return errno.errorcode[error.errno]
    return "ok"


def attempt(function, *args):
    """Makes a call, and returns its value or the name of its errno."""
    try:
        return function(*args)
    except OSError as error:
        return errno.errorcode[error.errno]


def names(directory):
    return sorted(os.listdir(directory))


def mode_of(path):
    return oct(stat.S_IMODE(os.stat(path).st_mode))


@contextlib.contextmanager
def opened(path, flags=os.O_RDONLY, mode=0o644):
    fd = os.open(path, flags, mode)
    try:
        yield fd
    finally:
        os.close(fd)


def try_open(path, flags=os.O_RDONLY):
    return outcome(lambda: os.close(os.open(path, flags, 0o644)))


def create(path, mode=0o644, dir_fd=None):
    """Makes an empty file that must not exist yet."""
    os.close(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode, dir_fd=dir_fd))


def put(fd, data, offset=None):
    """Writes in a single call, at `offset` or at the file position."""
    count = os.write(fd, data) if offset is None else os.pwrite(fd, data, offset)
    assert count == len(data)


def write_to(path, data, offset=None, flags=0):
    with opened(path, os.O_WRONLY | flags) as fd:
        put(fd, data, offset)


def read_rest(fd):
    return b"".join(iter(lambda: os.read(fd, MIB), b""))


def assert_on_both(a, b, name, content):
    for mount in (b, a):
        assert (mount / name).stat().st_size == len(content)
        assert_holds(mount / name, content)


def run_quietly(directory, *command):
    """Runs a program, untouched by the user's settings. It must succeed without complaint."""
    environment = {name: os.environ[name] for name in ("PATH", machine.OWNER)}
    environment |= {"LC_ALL": "C", "GIT_CONFIG_NOSYSTEM": "1", "GIT_CONFIG_GLOBAL": os.devnull}
    result = machine.run(*command, cwd=directory, env=environment)
    assert result.stderr == ""
    return result.stdout


def _check(result):
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def copy_file_range(source, target, length, source_offset, target_offset):
    read_at, write_at = (ctypes.byref(ctypes.c_int64(n)) for n in (source_offset, target_offset))
    return _check(
        _libc.copy_file_range(source, read_at, target, write_at, ctypes.c_size_t(length), 0)
    )


def renameat2(old, new, flags):
    _check(_libc.renameat2(_AT_FDCWD, os.fsencode(old), _AT_FDCWD, os.fsencode(new), flags))


def fallocate(fd, mode, offset, length):
    _check(_libc.fallocate(fd, mode, ctypes.c_int64(offset), ctypes.c_int64(length)))
