"""The wheel's commands, which become the programs in the package without importing it."""

import functools
import os
import signal
import sys


def _become(name: str) -> None:
    # Python ignores these, and so would the program.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    program = os.path.join(os.path.dirname(__file__), "millrace", name)
    os.execv(program, sys.argv)  # Called as mount.millrace, it is the mount helper.


millrace = functools.partial(_become, "millrace")
millrace_metad = functools.partial(_become, "millrace-metad")
millrace_stored = functools.partial(_become, "millrace-stored")
