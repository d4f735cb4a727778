"""`mount` and `umount`."""

import errno
import os
import signal

import machine
import pytest
from cluster import millrace, mount_pid
from contents import fails_with


def test_mount_returns_ready_and_umount_ends_its_process(cluster, scratch):
    mount = scratch / "a mount\n\udcff"
    mount.mkdir()
    (scratch / "link").symlink_to(mount)
    machine.need(os.access("/dev/fuse", os.W_OK), "access to /dev/fuse")
    millrace("mount", "link/", "--cluster", cluster.path.name, cwd=scratch)
    assert machine.mounts_under(scratch) == [mount]
    (mount / "file").write_text("text")
    assert len(list((scratch / "state/millrace").glob("*.log"))) == 1

    pid = mount_pid(mount)
    millrace("umount", "link", cwd=scratch)
    assert not machine.is_alive(pid)
    assert machine.mounts_under(scratch) == []
    assert (cluster.mount() / "file").read_text() == "text"


@pytest.mark.parametrize("ending", ["umount", signal.SIGTERM, signal.SIGINT])
def test_foreground(cluster, scratch, ending):
    mount = cluster.mount()
    millrace("umount", mount)
    server = machine.start(
        "millrace", "mount", mount.name, "--foreground", "--cluster", cluster.path, cwd=scratch
    )
    machine.eventually(lambda: machine.mounts_under(scratch))
    (mount / "file").write_text("text")
    if ending == "umount":
        millrace("umount", mount)
        assert not machine.is_alive(server.pid)
    else:
        server.send_signal(ending)
    output = server.communicate()[0]
    assert server.returncode == 0, output
    assert machine.mounts_under(scratch) == []


def test_subdir_and_read_only(cluster):
    whole = cluster.mount()
    (whole / "a/b").mkdir(parents=True)
    (whole / "a/b/file").write_text("text")
    cluster.run("layout", "set", "millrace:///a/b", "--copies", 3)
    part = cluster.mount("--subdir", "/a", "--read-only")
    assert os.listdir(part) == ["b"]
    assert (part / "b/file").read_text() == "text"
    assert "any 2 targets" in millrace("layout", "get", part / "b").stdout
    for change in ((part / "new").mkdir, (part / "b/file").unlink, (part / "b/file").touch):
        with fails_with(errno.EROFS):
            change()


def test_failures_reach_the_caller_and_leave_nothing(cluster, scratch):
    mount = cluster.mount()
    (mount / "file").touch()
    assert "already a Millrace mount" in cluster.run("mount", mount, expect=1).stderr
    millrace("umount", mount)
    for flags, words in [
        (("--subdir", "/absent"), "absent"),
        (("--subdir", "/file"), "directory"),
        (("-o", "frobnicate"), "frobnicate"),
        (("-o", "timeout=soon"), "timeout"),
    ]:
        result = cluster.run("mount", mount, *flags, expect=None)
        assert result.returncode == (2 if flags[0] == "-o" else 1)
        assert words in result.stderr
    assert "must be a directory" in cluster.run("mount", scratch / "absent", expect=1).stderr
    cluster.down()
    assert str(cluster.port("metad-0")) in cluster.run("mount", mount, expect=1).stderr
    assert machine.mounts_under(scratch) == []
    assert machine.own_processes() == []


def test_a_dead_mount_is_replaced_or_removed(cluster, scratch):
    mount = cluster.mount()
    (mount / "file").write_text("closed, so it survives")
    machine.kill(mount_pid(mount))
    cluster.run("mount", mount)
    assert machine.mounts_under(scratch) == [mount]
    assert (mount / "file").read_text() == "closed, so it survives"

    machine.start("sleep", 600, cwd=mount)
    assert "is busy" in millrace("umount", mount, expect=1).stderr
    machine.kill(mount_pid(mount))
    millrace("umount", f"{mount}/")
    assert machine.mounts_under(scratch) == []


def test_umount_works_without_the_cluster(cluster, scratch):
    mount = cluster.mount()
    (mount / "file").write_text("text")
    cluster.down()
    millrace("umount", mount)
    assert machine.mounts_under(scratch) == []
    assert machine.own_processes() == []


def test_umount_refuses_other_file_systems(scratch):
    machine.need_root()
    other = scratch / "other"
    other.mkdir()
    machine.run("mount", "-t", "tmpfs", "tmpfs", other)
    assert "tmpfs" in millrace("umount", other, expect=1).stderr
    assert machine.mounts_under(scratch) == [other]


def test_a_mount_by_root_serves_all_users(cluster):
    machine.need_root()
    user = machine.as_ordinary_user()
    mount = cluster.mount()
    for name, mode in (("public", 0o644), ("private", 0o600)):
        (mount / name).write_text(name)
        (mount / name).chmod(mode)
    assert machine.run(*user, "cat", mount / "public").stdout == "public"
    assert "Permission denied" in machine.run(*user, "cat", mount / "private", expect=1).stderr
    machine.run(*user, "millrace", "locate", mount / "public")
    assert "cannot unmount" in machine.run(*user, "millrace", "umount", mount, expect=1).stderr
