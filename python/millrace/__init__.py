"""Millrace's SDK: files, datasets and the loader.

A path is `millrace:///dir/file`, in the cluster that MILLRACE_CLUSTER names, or an ordinary path
under a mount. Failures raise the usual OSError subclasses. The adapters are `millrace.torch`,
`millrace.tensorflow` and `millrace.fsspec`.
"""

import importlib
from types import ModuleType

from millrace._batch import Batch, Sample
from millrace._dataset import Dataset
from millrace._files import makedirs, open
from millrace._loader import Loader, LoaderStats
from millrace._native import Buffer
from millrace._progress import LoaderState
from millrace._quotas import Quota, get_quota, set_quota
from millrace._read_many import read_many

__version__ = "0.1.0"
__all__ = [
    "Batch",
    "Buffer",
    "Dataset",
    "Loader",
    "LoaderState",
    "LoaderStats",
    "Quota",
    "Sample",
    "get_quota",
    "makedirs",
    "open",
    "read_many",
    "set_quota",
]


def __getattr__(name: str) -> ModuleType:
    """Imports an adapter, and with it its framework, when it is first used."""
    if name in ("torch", "tensorflow", "fsspec"):
        return importlib.import_module(f"millrace.{name}")
    raise AttributeError(f"module 'millrace' has no attribute {name!r}")
