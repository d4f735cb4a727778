"""Stands in for systemctl on a node of nodes.py.

It runs a unit's ExecStart as its User, and holds it to Type=notify and to a clean exit. It applies
none of the hardening.
"""

import fnmatch
import os
import pwd
import shlex
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

OWN = Path("/etc/systemd/system")
WANTS = OWN / "multi-user.target.wants"
STATE = Path("/run/units")


def settings(unit):
    prefix, _, instance = unit.removesuffix(".service").partition("@")
    name = f"{prefix}@.service" if instance else unit
    file = next(d / name for d in (OWN, Path("/usr/lib/systemd/system")) if (d / name).exists())
    text = file.read_text().replace("%i", instance).replace("%%", "%")
    return dict(line.split("=", 1) for line in text.splitlines() if "=" in line)


def supervise(unit):
    """Runs the daemon to its end. Files in STATE say what has become of it."""
    service = settings(unit)
    assert service["Type"] == "notify"
    user = pwd.getpwnam(service["User"])
    address = STATE / f"{unit}.notify"
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notices:
        notices.bind(str(address))
        address.chmod(0o666)
        notices.settimeout(0.02)
        daemon = subprocess.Popen(
            shlex.split(service["ExecStart"]),
            env={
                "NOTIFY_SOCKET": address,
                "MILLRACE_TEST_OWNER": os.environ["MILLRACE_TEST_OWNER"],
            },
            cwd="/",
            user=user.pw_uid,
            group=user.pw_gid,
            extra_groups=[],
            umask=int(service["UMask"], 8),
        )
        (STATE / f"{unit}.pid").write_text(str(daemon.pid))
        while True:
            ended = daemon.poll() is not None
            try:
                (STATE / f"{unit}.{notices.recv(100).decode()}").touch()
            except TimeoutError:
                if ended:
                    break
    (STATE / f"{unit}.exit={daemon.returncode}").touch()


def has(unit, news):
    return any(STATE.glob(f"{unit}.{news}"))


def await_any(unit, *news):
    while not any(has(unit, one) for one in news):
        time.sleep(0.02)


def is_running(unit):
    return has(unit, "pid") and not has(unit, "exit=*")


def start(unit, wait):
    if not is_running(unit):
        for file in STATE.glob(f"{unit}.*"):
            file.unlink()
        with (Path.home().parent / f"{unit}.log").open("ab") as log:
            subprocess.Popen(
                [sys.executable, "-IS", __file__, "supervise", unit], stdout=log, stderr=log
            )
    await_any(unit, "READY=1" if wait else "pid", "exit=*")
    if not is_running(unit):
        sys.exit(f"Job for {unit} failed.")


def stop(unit):
    if is_running(unit):
        os.kill(int((STATE / f"{unit}.pid").read_text()), signal.SIGTERM)
        await_any(unit, "exit=*")
        assert has(unit, "STOPPING=1") and has(unit, "exit=0"), f"{unit} did not stop cleanly"


def main(verb, *words):
    if verb == "supervise":
        return supervise(*words)
    assert verb in ("daemon-reload", "start", "stop", "restart", "disable"), verb
    STATE.mkdir(exist_ok=True)
    names = [w.removesuffix(".service") + ".service" for w in words if not w.startswith("--")]
    enabled = sorted(link.name for link in WANTS.glob("millrace-*") if link.exists())
    units = [unit for unit in enabled if any(fnmatch.fnmatch(unit, name) for name in names)]
    assert units or not names, f"no unit is enabled as {names}"
    if verb in ("stop", "restart") or "--now" in words:
        for unit in reversed(units):
            stop(unit)
    for unit in units:
        if verb == "disable":
            (WANTS / unit).unlink()
        elif verb != "stop":
            start(unit, wait="--no-block" not in words)


if __name__ == "__main__":
    main(*sys.argv[1:])
