"""millrace.tensorflow. pytest does not find this file by itself: see `run`, beside it."""

import io
import re
import sys
import tarfile
from pathlib import Path

import machine
import millrace.tensorflow
import pytest
import tensorflow as tf
from contents import noise
from sync_trees import write


@pytest.fixture
def data(cluster, scratch):
    files = {f"{i:02}": noise(i, 5000 * i) + b"\0" for i in range(25)}
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as archive:
        for name in ("a.jpg", "a.cls", "b.jpg"):
            info = tarfile.TarInfo(name)
            info.size = len(name)
            archive.addfile(info, io.BytesIO(name.encode()))
    picture = tf.io.encode_png(tf.zeros((4, 4, 3), tf.uint8)).numpy()
    data = cluster.mount()
    write(data / "files", files)
    write(data, {"shards/0.tar": packed.getvalue(), "imagenet/cat/1.png": picture})
    cluster.run("snapshot", "create", data / "imagenet", "v1")
    yield data
    millrace._clients.disconnect()


def test_epochs_of_files(data):
    loader = millrace.Loader(millrace.Dataset(data / "files"), 10, shuffle=True)
    dataset = millrace.tensorflow.dataset(loader, with_indices=True).prefetch(2)
    orders = []
    for _ in range(2):
        pairs = list(dataset.unbatch().as_numpy_iterator())
        assert all(contents == noise(int(i), 5000 * int(i)) + b"\0" for i, contents in pairs)
        orders.append([index for index, _ in pairs])
    assert orders[0] != orders[1] and sorted(orders[0]) == sorted(orders[1]) == list(range(25))


def test_shards(data):
    (batch,) = millrace.tensorflow.dataset(
        millrace.Loader(millrace.Dataset.tar(data / "shards"), 5)
    )
    assert {name: list(column.numpy()) for name, column in batch.items()} == {
        "jpg": [b"a.jpg", b"b.jpg"],
        "cls": [b"a.cls", b""],
    }


def test_the_manual(data):
    page = (Path(__file__).parents[2] / "docs/training.md").read_text()
    (block,) = [b for b in re.findall(r"```python\n(.*?)```", page, re.DOTALL) if "tensorflow" in b]
    exec(block.replace("/mnt/data", str(data)), names := {})
    assert [picture.shape for picture in names["pictures"]] == [(4, 4, 3)]


@pytest.mark.parametrize("order", ["tensorflow, millrace._native", "millrace._native, tensorflow"])
def test_either_may_be_loaded_first(data, order):
    script = f"""import {order}, millrace
assert list(tensorflow.data.Dataset.range(3).map(lambda x: x + 1).as_numpy_iterator()) == [1, 2, 3]
loader = millrace.Loader(millrace.Dataset({str(data / "files")!r}), 10)
assert [len(batch) for batch in millrace.tensorflow.dataset(loader)] == [10, 10, 5]
"""
    machine.run(sys.executable, "-c", script)
