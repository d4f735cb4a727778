"""`millrace://` for fsspec, and so for Arrow, pandas, Dask and Ray. It registers itself."""

import datetime
import errno
import io
import os
import posixpath
import shutil
import stat
from collections.abc import Sequence
from glob import has_magic
from pathlib import PurePosixPath
from typing import Any

from fsspec import AbstractFileSystem
from fsspec.utils import stringify_path

from millrace import _files, _native
from millrace._clients import Path, Place
from millrace._raw_file import RawFile


class _Deferred(_files.Writer):
    """A file of a transaction, which takes its place on `commit` and not on `close`."""

    def close(self) -> None:
        if not self.closed:
            self.flush()

    def commit(self) -> None:
        super().close()


class MillraceFileSystem(AbstractFileSystem):
    """`cluster` is as for MILLRACE_CLUSTER, which is the default. A pickled file system remembers
    the cluster itself, so workers need neither. With `auto_mkdir`, writing makes the parents."""

    protocol = "millrace"
    root_marker = "/"
    cachable = False  # The connection is shared anyway, and the environment may have changed.

    def __init__(
        self,
        cluster: Path | None = None,
        auto_mkdir: bool = True,
        *,
        _root: Place | None = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self.auto_mkdir = auto_mkdir
        self._root = _root or Place.of("millrace:///", cluster)

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (self._root, self.auto_mkdir)

    @classmethod
    def _strip_protocol(cls, path: Any) -> Any:
        if isinstance(path, list):
            return [cls._strip_protocol(one) for one in path]
        return "/" + stringify_path(path).removeprefix("millrace://").strip("/")

    def _place(self, path: Any) -> Place:
        return self._root / str(self._strip_protocol(path))

    def _new_place(self, path: Any) -> Place:
        if self.auto_mkdir:
            self._place(self._parent(path)).make_directories()
        return self._place(path)

    def _describe(self, path: str, found: "_native.Info") -> dict[str, Any]:
        inode, mode, uid, gid, size, mtime = found
        kinds = {stat.S_IFREG: "file", stat.S_IFDIR: "directory", stat.S_IFLNK: "link"}
        kind = kinds.get(stat.S_IFMT(mode), "other")
        if kind == "link" and self.isfile(path):
            return self.info(path) | {"islink": True}
        return {
            "name": path,
            "size": 0 if kind == "directory" else size,
            "type": kind,
            "islink": kind == "link",
            "mtime": mtime / 1e9,
            "mode": mode,
            "uid": uid,
            "gid": gid,
            "ino": inode,
        }

    def info(self, path: Any, **_: Any) -> dict[str, Any]:
        place = self._place(path)
        try:
            return self._describe(os.fsdecode(place.path), place.client.stat(place.path))
        except NotADirectoryError as error:
            raise FileNotFoundError(errno.ENOENT, error.strerror) from None

    def exists(self, path: Any, **_: Any) -> bool:
        """Unlike fsspec's, it does not take a cluster that is away for a missing file."""
        return self._place(path).exists()

    def ls(self, path: Any, detail: bool = False, **_: Any) -> list[Any]:
        top = self.info(path)
        entries = [top]
        if top["type"] == "directory":
            listed = sorted(self._root.client.list(os.fsencode(top["name"])))
            entries = [
                self._describe(posixpath.join(top["name"], name), one) for name, one in listed
            ]
        return entries if detail else [entry["name"] for entry in entries]

    def modified(self, path: Any) -> datetime.datetime:
        return datetime.datetime.fromtimestamp(self.info(path)["mtime"], datetime.UTC)

    def mkdir(self, path: Any, create_parents: bool = True, **_: Any) -> None:
        if create_parents:
            self._place(self._parent(path)).make_directories()
        self._root.client.mkdir(self._place(path).path)

    def makedirs(self, path: Any, exist_ok: bool = False) -> None:
        try:
            self.mkdir(path)
        except FileExistsError:
            if not exist_ok or not self.isdir(path):
                raise

    def rmdir(self, path: Any) -> None:
        self._root.client.rmdir(self._place(path).path)

    def rm_file(self, path: Any) -> None:
        self._root.client.unlink(self._place(path).path)

    def rm(self, path: Any, recursive: bool = False, maxdepth: int | None = None) -> None:
        """A link is removed, and not followed. A name that exists is not taken for a pattern."""
        for one in [path] if isinstance(path, str | os.PathLike) else path:
            for match in self.glob(one, maxdepth=maxdepth) if self._is_pattern(one) else [one]:
                self._remove(self._place(match), (maxdepth or -1) if recursive else 0)

    def _remove(self, place: Place, depth: int) -> None:
        try:
            place.client.unlink(place.path)
        except IsADirectoryError:
            for name, _ in place.client.list(place.path) if depth != 0 else []:
                self._remove(place / name, depth - 1)
            place.client.rmdir(place.path)

    def mv(
        self, path1: Any, path2: Any, recursive: bool = False, maxdepth: int | None = None, **_: Any
    ) -> None:
        """Each path is one atomic rename, so a directory moves whole, and is merged with no other.
        A pattern takes directories only if `recursive`.

        fsspec's own copies and then deletes, which loses whatever it has copied onto itself.
        """
        if maxdepth is not None:
            raise ValueError("a directory moves whole, so mv takes no maxdepth")
        if isinstance(path2, list):
            moves = list(zip(path1, path2, strict=True))
        elif isinstance(path1, list):
            inside = str(path2).rstrip("/") + "/"
            moves = [move for one in path1 for move in self._plan_moves(one, inside, recursive)]
        else:
            moves = self._plan_moves(path1, path2, recursive)
        if len({self._place(destination) for _, destination in moves}) < len(moves):
            raise FileExistsError(errno.EEXIST, "two of the paths would get the same name")
        for source, destination in moves:
            self._root.client.rename(self._place(source).path, self._new_place(destination).path)

    def _plan_moves(self, path1: Any, path2: Any, recursive: bool) -> list[tuple[str, str]]:
        source, destination = self._strip_protocol(path1), self._strip_protocol(path2)
        if not self._is_pattern(source):
            goes_inside = str(path2).endswith("/") or self.isdir(destination)
            if goes_inside and source != destination and not str(path1).endswith("/"):
                destination = posixpath.join(destination, posixpath.basename(source))
            return [(source, destination)]
        top = source
        while has_magic(top):
            top = posixpath.dirname(top)
        matches = {
            PurePosixPath(name)
            for name, found in self.glob(source, detail=True).items()
            if name != top and (recursive or found["type"] != "directory")
        }
        if not matches:
            raise FileNotFoundError(errno.ENOENT, "nothing matches the pattern", source)
        return [
            (str(match), str(destination / match.relative_to(top)))
            for match in sorted(matches)
            if matches.isdisjoint(match.parents)
        ]

    def _is_pattern(self, path: Any) -> bool:
        return has_magic(str(path)) and not self.exists(path)

    def cp_file(self, path1: Any, path2: Any, **_: Any) -> None:
        """A new file is a clone, which moves no data."""
        if self.info(path1)["type"] == "directory":
            self.makedirs(path2, exist_ok=True)
        elif not self.exists(path2):
            self._root.client.clone(self._place(path1).path, self._new_place(path2).path)
        else:
            with self._open(path1) as source, self._open(path2, "wb", atomic=True) as copy:
                shutil.copyfileobj(source, copy, 4 << 20)

    def _open(
        self, path: Any, mode: str = "rb", autocommit: bool = True, atomic: bool = False, **_: Any
    ) -> Any:
        place = self._place(path) if "r" in mode else self._new_place(path)
        name = os.fsdecode(place.path)
        if autocommit or "r" in mode:
            return _files.open_binary(place, name, mode, atomic=atomic)
        if mode not in ("wb", "xb"):
            raise io.UnsupportedOperation("a transaction can only write whole files")
        return _Deferred(RawFile(place, name, mode[0], updating=False, atomic=True))

    def pipe_file(self, path: Any, value: Any, mode: str = "overwrite", **options: Any) -> None:
        with self.open(path, "xb" if mode == "create" else "wb", **options) as file:
            file.write(value)

    def cat_ranges(
        self,
        paths: list[Any],
        starts: Any,
        ends: Any,
        max_gap: None = None,
        on_error: str = "return",
        **_: Any,
    ) -> list[bytes | OSError]:
        """Fetches them all together."""
        starts, ends = (x if isinstance(x, Sequence) else [x] * len(paths) for x in (starts, ends))
        requests = []
        for path, start, end in zip(paths, starts, ends, strict=True):
            if (start or 0) < 0 or (end or 0) < 0:
                start, end, _step = slice(start, end).indices(self.size(path))
            length = None if end is None else max(0, end - (start or 0))
            requests.append((self._place(path).path, start or 0, length, True))
        results = self._root.client.read_many(requests)
        for result in results:
            if isinstance(result, OSError) and on_error != "return":
                raise result
        return [result if isinstance(result, OSError) else bytes(result) for result in results]


def _restore(root: Place, auto_mkdir: bool) -> MillraceFileSystem:
    return MillraceFileSystem(auto_mkdir=auto_mkdir, _root=root)
