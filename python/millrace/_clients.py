"""This process's clients, one for each cluster, and where paths lead.

A child cannot use its parent's clients, and none is left once the process has begun to exit. Both
events start a new *generation*. Whatever holds a native object notes the generation that it was
made in, and makes another when that has passed.
"""

import atexit
import errno
import os
import sys
import threading
import weakref
from dataclasses import dataclass, field
from typing import Protocol

from millrace import _native

type Path = str | bytes | os.PathLike[str] | os.PathLike[bytes]

SCHEME = b"millrace://"


class Tenant(Protocol):
    def _leave(self) -> None:
        """Finishes with its client, which is about to be disconnected."""


generation = 0
tenants: weakref.WeakSet[Tenant] = weakref.WeakSet()
_clients: dict[str, _native.Client] = {}
_connecting = threading.RLock()


@dataclass(frozen=True)
class Place:
    """A path in a cluster. It means the same in any process."""

    configuration: str = field(repr=False)  # It holds a secret.
    path: bytes
    read_only: bool = False

    @classmethod
    def of(cls, path: Path, cluster: Path | None = None) -> "Place":
        encoded = os.fsencode(path)
        if b"\0" in encoded:
            raise ValueError("embedded null byte")
        # pathlib makes one slash of three.
        if encoded.startswith(b"millrace:/") and not encoded.startswith(SCHEME):
            encoded = SCHEME + encoded.removeprefix(b"millrace:")
        return cls(*_native.resolve(encoded, os.fsencode(cluster or "")))

    def __truediv__(self, name: Path) -> "Place":
        return Place(self.configuration, os.path.join(self.path, os.fsencode(name)), self.read_only)

    @property
    def client(self) -> _native.Client:
        return client_for(self.configuration)

    def check_writable(self) -> None:
        if self.read_only:
            raise OSError(errno.EROFS, os.strerror(errno.EROFS), os.fsdecode(self.path))

    def exists(self) -> bool:
        try:
            self.client.stat(self.path)
        except (FileNotFoundError, NotADirectoryError):
            return False
        return True

    def make_directories(self) -> None:
        """Makes what is missing of the path."""
        if self.exists():
            return
        self.check_writable()
        Place(self.configuration, os.path.dirname(self.path.rstrip(b"/"))).make_directories()
        try:
            self.client.mkdir(self.path)
        except FileExistsError:
            if not self.exists():  # It is a dangling link, and not another rank's work.
                raise


def client_for(configuration: str) -> _native.Client:
    if (client := _clients.get(configuration)) is not None:
        return client
    with _connecting:
        if configuration not in _clients:
            if not _clients:
                _disconnect_when_worker_ends()
            _clients[configuration] = _native.connect(configuration)
        return _clients[configuration]


def _disconnect_when_worker_ends() -> None:
    """multiprocessing's forked workers run no atexit handlers."""

    def finish() -> None:
        # It waits for a worker's other threads only after its finalizers.
        if all(t.daemon or t is threading.current_thread() for t in threading.enumerate()):
            disconnect()

    util = sys.modules.get("multiprocessing.util")
    if util and sys.modules["multiprocessing"].parent_process():
        util.Finalize(None, finish, exitpriority=-100)


def _forget() -> None:
    global generation, _connecting
    generation += 1
    _connecting = threading.RLock()
    _clients.clear()
    tenants.clear()


def disconnect() -> None:
    steps = [tenant._leave for tenant in tenants] + [c.disconnect for c in _clients.values()]
    for step in steps:
        try:
            step()
        except OSError as error:
            print(f"millrace: at exit: {error}", file=sys.stderr)
    _forget()


os.register_at_fork(after_in_child=_forget)
atexit.register(disconnect)
