"""The programs in examples/, and the Python in the manual."""

import re
import signal
import sys

import machine
import millrace
import pandas
import pytest
import torch
from scripts import ROOT, images, write_script
from test_datasets import shard


def example(name, *arguments):
    return sys.executable, ROOT / "examples" / name, *arguments


@pytest.mark.full
@pytest.mark.limit(400)
def test_a_job_that_is_killed_and_resumed_ends_with_the_same_weights(cluster, scratch, monkeypatch):
    machine.run(*example("make_shapes.py", "millrace:///shapes", "--count=203"))
    cluster.run("snapshot", "create", "millrace:///shapes", "v1")
    monkeypatch.setenv("WORLD_SIZE", "2")

    def train(name, *flags, expect=0):
        (scratch / "meeting").unlink(missing_ok=True)
        command = example(
            "train_classifier.py", "millrace:///shapes/.snapshots/v1", f"millrace:///{name}"
        )
        ranks = []
        for rank in range(2):
            monkeypatch.setenv("RANK", str(rank))
            ranks.append(machine.start(*command, f"--rendezvous=file://{scratch}/meeting", *flags))
        outputs = [rank.communicate()[0] for rank in ranks]
        assert [rank.returncode for rank in ranks] == [expect] * 2, outputs
        with millrace.open(f"millrace:///{name}", "rb") as file:
            return torch.load(file)

    whole = train("whole.pt")
    half = train("resumed.pt", "--die-at=12", expect=-signal.SIGKILL)
    assert (half["step"], half["loader"]["epoch"], whole["step"]) == (10, 1, 21)
    torch.testing.assert_close(train("resumed.pt")["model"], whole["model"], rtol=0, atol=0)
    assert not torch.equal(half["model"]["0.weight"], whole["model"]["0.weight"])


def test_tokens(cluster):
    assert (
        "2048 sequences, each once"
        in machine.run(*example("tokens.py", "millrace:///tokens")).stdout
    )


def test_dask(store):
    source = store(images(30))
    machine.run(*example("dask_to_parquet.py", source, "millrace:///table"))
    table = pandas.read_parquet("millrace:///table")
    assert sorted(table["path"]) == sorted(images(30)) and set(table["width"]) == {16}


@pytest.mark.parametrize("page", ["README.md", "docs/python.md", "docs/training.md"])
def test_the_manual(cluster, store, scratch, page):
    store(images(40), "imagenet")
    store({"0.bin": bytes(100_000)}, "tokens")
    store({"0.tar": shard([("a.jpg", b"1"), ("a.cls", b"2")])}, "shards")
    mount = cluster.mount()
    blocks = re.findall(
        r"^```python\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE
    )
    runnable = [block for block in blocks if not re.search("tensorflow|nvidia", block)]
    assert runnable
    given = """
import torch
from torchvision.transforms import ToTensor
transform, model = ToTensor(), torch.nn.Linear(2, 2)
def train_step(*batch): assert batch
"""
    machine.run(
        *write_script(scratch, given + "\n".join(runnable).replace("/mnt/data", str(mount)))
    )
