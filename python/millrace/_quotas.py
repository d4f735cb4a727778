"""`millrace.get_quota` and `millrace.set_quota`."""

import operator
from typing import NamedTuple

from millrace._clients import Path, Place


class Quota(NamedTuple):
    """What a directory's tree holds, and its own limits."""

    used_bytes: int
    used_files: int
    limit_bytes: int | None
    limit_files: int | None


def get_quota(path: Path, *, cluster: Path | None = None) -> Quota:
    """Tells at once how much lies under any directory, with or without limits."""
    place = Place.of(path, cluster)
    return Quota(*place.client.get_quota(place.path))


def set_quota(
    path: Path, *, bytes: int | None = None, files: int | None = None, cluster: Path | None = None
) -> Quota:
    """Limits a directory's tree. A limit that is not given stays as it is, and 0 removes one.

    It takes the administrator, root, or the owner of the directory above.
    """
    limits = _checked("bytes", bytes), _checked("files", files)
    place = Place.of(path, cluster)
    place.check_writable()
    return Quota(*place.client.set_quota(place.path, *limits))


def _checked(name: str, limit: int | None) -> int | None:
    if limit is None:
        return None
    if not 0 <= (number := operator.index(limit)) < 1 << 64:
        raise ValueError(f"{name} must be from 0 to 2**64 - 1, not {number}")
    return number
