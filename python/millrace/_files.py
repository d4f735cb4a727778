"""`millrace.open` and `millrace.makedirs`."""

import codecs
import copy
import errno
import io
import os
import stat
from pathlib import PurePosixPath
from typing import IO, Any, Literal, cast, overload

from millrace import _clients
from millrace._clients import Path, Place
from millrace._raw_file import Extras, RawFile

_BUFFER_SIZE = 64 << 10


class _Buffered(Extras):
    raw: Any

    @property
    def _raw(self) -> RawFile:
        return cast(RawFile, self.raw)


class Reader(_Buffered, io.BufferedReader):
    """A file that is open for reading. It pickles, with its position."""

    def __reduce__(self) -> tuple[Any, ...]:
        raw = copy.copy(self._raw)
        raw.seek(self.tell())
        return Reader, (raw, _BUFFER_SIZE)

    def __reduce_ex__(self, _: object) -> tuple[Any, ...]:
        return self.__reduce__()


class Writer(_Buffered, io.BufferedWriter):
    """A file that is open for writing."""

    @property
    def name(self) -> PurePosixPath:
        """Given a BufferedWriter whose name is a str, pandas writes to that name instead."""
        return PurePosixPath(self._raw.name)


class Updater(_Buffered, io.BufferedRandom):
    """A file that is open for both."""


class Text(Extras, io.TextIOWrapper):
    """A file in text mode."""

    mode: str

    @property
    def name(self) -> str:
        return self._raw.name

    @property
    def _raw(self) -> RawFile:
        return cast(_Buffered, self.buffer)._raw


def _parse(mode: str, atomic: bool) -> str:
    kinds = set(mode) - set("bt+")
    if (
        len(kinds) != 1
        or not kinds < set("rwxa")
        or len(set(mode)) != len(mode)
        or set("bt") <= set(mode)
    ):
        raise ValueError(f"invalid mode: {mode!r}")
    if atomic and not kinds < set("wx"):
        raise ValueError("atomic=True writes a whole new file, so its mode has 'w' or 'x'")
    return kinds.pop()


def open_binary(
    place: Place, name: str, mode: str, buffering: int = -1, atomic: bool = False
) -> Reader | Writer | Updater | RawFile:
    raw = RawFile(place, name, _parse(mode, atomic), "+" in mode, atomic)
    layer = Updater if "+" in mode else Writer if raw.writable() else Reader
    file = layer(raw, buffering if buffering > 1 else _BUFFER_SIZE) if buffering else raw
    if raw.writable():
        _clients.tenants.add(file)
    return file


@overload
def open(
    path: Path,
    mode: Literal["r", "w", "x", "a", "rt", "wt", "xt", "at", "r+", "w+", "x+", "a+"] = ...,
    buffering: int = ...,
    encoding: str | None = ...,
    errors: str | None = ...,
    newline: str | None = ...,
    *,
    atomic: bool = ...,
    cluster: Path | None = ...,
) -> Text: ...
@overload
def open(path: Path, mode: Literal["rb"], *, cluster: Path | None = ...) -> Reader: ...
@overload
def open(
    path: Path, mode: Literal["wb", "xb", "ab"], *, atomic: bool = ..., cluster: Path | None = ...
) -> Writer: ...
@overload
def open(
    path: Path,
    mode: str,
    buffering: int = ...,
    encoding: str | None = ...,
    errors: str | None = ...,
    newline: str | None = ...,
    *,
    atomic: bool = ...,
    cluster: Path | None = ...,
) -> IO[Any]: ...
def open(
    path: Path,
    mode: str = "r",
    buffering: int = -1,
    encoding: str | None = None,
    errors: str | None = None,
    newline: str | None = None,
    *,
    atomic: bool = False,
    cluster: Path | None = None,
) -> Any:
    """Opens a file as the built-in `open` does, without going through the kernel.

    With `atomic=True`, the old file stays until a clean close, which makes the new one durable and
    puts it in its place. An exception in the `with` block, `discard()`, a failed write, forgetting
    to close it, or the death of the process leaves the old one.

    The file has no `fileno()`. Its `sync()` does what `os.fsync` would.
    """
    _parse(mode, atomic)
    if "b" in mode and (encoding, errors, newline) != (None, None, None):
        raise ValueError("binary mode takes no encoding, errors or newline")
    if "b" not in mode:  # These must fail before a file is truncated.
        if buffering == 0:
            raise ValueError("can't have unbuffered text I/O")
        io.TextIOWrapper(io.BytesIO(), encoding, errors, newline)
        codecs.lookup_error(errors or "strict")

    file = open_binary(Place.of(path, cluster), os.fsdecode(path), mode, buffering, atomic)
    if "b" in mode:
        return file
    text = Text(cast(Any, file), encoding, errors, newline, line_buffering=buffering == 1)
    text.mode = mode
    if file in _clients.tenants:
        _clients.tenants.remove(file)
        _clients.tenants.add(text)
    return text


def makedirs(path: Path, *, cluster: Path | None = None) -> None:
    """Makes a directory and its parents, unless they are there."""
    place = Place.of(path, cluster)
    place.make_directories()
    if not stat.S_ISDIR(place.client.stat(place.path)[1]):
        raise FileExistsError(errno.EEXIST, "it is there, but is no directory", os.fsdecode(path))
