"""Replaces the paths into the environment that its libraries were given when they were installed.

On another machine they would lead nowhere, or to files that any user may have put there.
"""

import re
from pathlib import Path

from build_tree import ENVIRONMENT

# What follows the environment's path, and where that is on a host. The first match counts.
ON_HOST = {
    b"/ssl/cacert.pem": b"/etc/ssl/certs/ca-certificates.crt",
    b"/ssl": b"/usr/lib/ssl",
    b"/etc": b"/etc",
    b"/var": b"/var",
    b"/lib": b"/usr/lib/millrace",  # Plug-ins. The host's are made for its own libraries.
    b"": b"/usr",  # Among them, bin/fusermount3.
}


def replace(file: Path) -> None:
    prefix = bytes(ENVIRONMENT)

    def rewrite(string: re.Match[bytes]) -> bytes:
        text = string[0]
        for tail, path in ON_HOST.items():
            text = text.replace(prefix + tail, path)
        if len(text) > len(string[0]):
            raise ValueError(f"{file.name} has no room for {text!r}: lengthen MILLRACE_CACHE")
        return text.ljust(len(string[0]), b"\0")

    file.write_bytes(re.sub(re.escape(prefix) + rb"[^\0]*", rewrite, file.read_bytes()))
