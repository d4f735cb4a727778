"""millrace.torch: datasets and the two DataLoaders."""

import itertools
import json
import pickle
import shutil
import signal
import sys
import threading
import time

import machine
import millrace
import pytest
import torch
from millrace.torch import DataLoader, DecodedDataset, ImageFolder
from scripts import ROOT, images, relays, samples
from sync_trees import write
from torchvision import datasets, transforms

pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork")


class Numbered(DecodedDataset):
    def decode(self, index, sample):
        return index, bytes(sample), torch.rand(())


def test_image_folder_is_torchvisions(store, scratch):
    files = images(12, ["a", "a-b", "a/deep", "a/0"]) | {"a/notes.txt": b"", "loose.png": b""}
    files["a-b/Z.PNG"] = files["a/0.png"]
    ours = ImageFolder(store(files), transforms.ToTensor(), lambda target: -target)
    theirs = datasets.ImageFolder(
        write(scratch / "local", files), transforms.ToTensor(), lambda target: -target
    )
    assert (ours.classes, ours.class_to_idx, ours.targets) == (
        theirs.classes,
        theirs.class_to_idx,
        theirs.targets,
    )
    assert [path.removeprefix(ours.root) for path, _ in ours.samples] == [
        path.removeprefix(str(theirs.root)) for path, _ in theirs.samples
    ]
    expected = list(torch.utils.data.DataLoader(theirs, 5))
    torch.testing.assert_close(list(torch.utils.data.DataLoader(ours, 5)), expected)
    torch.testing.assert_close(list(DataLoader(ours, 5)), expected)
    torch.testing.assert_close(ours[-1], theirs[-1])

    with pytest.raises(FileNotFoundError, match="empty"):
        ImageFolder(store({"empty/notes.txt": b""}, "second"))
    with pytest.raises(OSError, match=r"a/bad\.png"):
        ImageFolder(store({"a/bad.png": b"no image"}, "third"))[0]


@pytest.mark.parametrize(
    "options", [{}, {"num_workers": 2}, {"num_workers": 2, "persistent_workers": True}]
)
def test_the_state_counts_what_the_loop_has_had(store, options):
    files = samples(101)
    dataset = Numbered(millrace.Dataset(store(files)))

    def flatten(batches):
        rows = [row for batch in batches for row in zip(batch[0].tolist(), *batch[1:], strict=True)]
        assert all(contents == list(files.values())[index] for index, contents, _ in rows)
        return [(index, float(chance) if options else 0) for index, _, chance in rows]

    loader = DataLoader(dataset, 6, shuffle=True, **options)
    first, second = flatten(loader), flatten(loader)
    assert first != second and sorted(index for index, _ in second) == list(range(101))
    loader.set_epoch(1)
    batches = iter(loader)
    head = flatten(itertools.islice(batches, 3))
    state = json.loads(json.dumps(loader.state_dict()))
    assert head + flatten(pickle.loads(pickle.dumps(loader))) == second

    rests = []
    for rank in range(2):
        resumed = DataLoader(dataset, 10, rank=rank, world_size=2, **options)
        resumed.load_state_dict(state)
        rests.append([index for index, _ in flatten(resumed)])
    assert len(rests[0]) == len(rests[1]) == 42
    assert sorted(rests[0] + rests[1][:-1]) == sorted(index for index, _ in second[18:])
    resumed.load_state_dict(resumed.state_dict())
    assert resumed.epoch == 2
    assert (len(flatten(resumed)), resumed.state_dict()["epoch"]) == (51, 2)
    assert relays() == []


def test_subsets_raw_datasets_and_pinned_memory(store):
    contents = list(samples(40).values())
    source = millrace.Dataset(store(samples(40)))
    part = torch.utils.data.Subset(torch.utils.data.Subset(Numbered(source), range(10, 40)), [5, 2])
    assert [batch[0].tolist() for batch in DataLoader(part, 2)] == [[15, 12]]
    assert list(DataLoader(source, 40, num_workers=1)) == [contents]
    assert list(torch.utils.data.DataLoader(source, 40, num_workers=1)) == [contents]
    assert list(DataLoader(source, 30, collate_fn=len, drop_last=True)) == [30]
    with pytest.raises(TypeError, match="list"):
        DataLoader([1, 2])

    batch = next(iter(millrace.Loader(source, 10)))
    tensor = torch.zeros(
        batch.nbytes // 2, dtype=torch.bfloat16, pin_memory=torch.cuda.is_available()
    )
    batch.copy_into(tensor)
    assert tensor.view(torch.uint8).numpy().tobytes() == b"".join(contents[:10])


@pytest.mark.parametrize("workers", [0, 2])
def test_no_failure_ends_an_epoch_in_silence(cluster, store, workers):
    store({f"{i}": b"x" if i == 2 else b"%d" % i for i in range(8)})
    data = cluster.mount() / "data"
    dataset = DecodedDataset(millrace.Dataset(data), lambda sample: int(bytes(sample)))
    loader = DataLoader(dataset, num_workers=workers)
    (data / "5").unlink()
    batches = iter(loader)
    assert [next(batches).item() for _ in range(2)] == [0, 1]
    with pytest.raises(ValueError):
        next(batches)
    assert [next(batches).item() for _ in range(2)] == [3, 4]
    for _ in range(2):
        with pytest.raises(FileNotFoundError):
            next(batches)

    (data / "5").write_bytes(b"5")
    millrace._clients.disconnect()
    assert len(loader) == 8
    cluster.freeze("metad-0")
    threading.Timer(0.5, signal.pthread_kill, (threading.get_ident(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        next(batches)
    cluster.thaw("metad-0")
    assert [batch.item() for batch in batches] == [5, 6, 7]


@pytest.mark.filterwarnings("ignore:.*pin_memory")
def test_spawned_workers_and_torchruns_ranks(store, monkeypatch):
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "3")
    dataset = ImageFolder(path=store(images(9)), transform=transforms.ToTensor())
    loader = DataLoader(dataset, 9, num_workers=1, pin_memory=True, multiprocessing_context="spawn")
    assert [labels.tolist() for _, labels in loader] == [[0, 1, 2]]
    monkeypatch.setenv("WORLD_SIZE", "4")
    with pytest.raises(RuntimeError, match="init_process_group"):
        iter(loader)


def test_stats_blame_slow_decoding(store):
    source = millrace.Dataset(store(samples(4)))
    loader = DataLoader(
        DecodedDataset(source, lambda sample: time.sleep(0.2) or len(sample)), num_workers=1
    )
    for _ in range(20):
        assert len(list(loader)) == 4
        if loader.stats()["bottleneck"] == "decoding":
            break
    assert loader.stats()["summary"].startswith("Decoding")


@pytest.mark.limit(600)
def test_fifty_epochs_of_forked_workers(store):
    machine.run(sys.executable, ROOT / "tests/python/forked_epochs.py", store(samples(40)), 50)
    assert relays() == []


@pytest.mark.full
@pytest.mark.limit(1300)
def test_forked_workers_over_verbs(scratch, monkeypatch):
    machine.need(shutil.which("qemu-system-x86_64"), "qemu-system-x86: see tests/softroce-run")
    monkeypatch.setenv("SOFTROCE_MEMORY", "4G")
    monkeypatch.setenv("SOFTROCE_TIMEOUT", "1200")
    script = """
        set -eu; cd "$1"; export MILLRACE_CLUSTER=$PWD/cluster
        mkdir source; for i in $(seq 20); do head -c $((i * 9000)) /dev/urandom >source/$i; done
        { millrace up cluster; millrace sync source millrace:///data; } >&2
        "$2" "$3" millrace:///data 2
        millrace down cluster >&2
        sleep 1; ! grep -sx millrace-relay /proc/*/comm
    """
    arguments = (scratch, sys.executable, ROOT / "tests/python/forked_epochs.py")
    assert (
        machine.run(ROOT / "tests/softroce-run", "bash", "-c", script, "bash", *arguments).stdout
        == "verbs\n"
    )
