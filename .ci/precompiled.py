"""Parses the libraries' headers once for clang-tidy, which saves it a third of each job."""

import os
import subprocess
import threading
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

MIN_USERS = 4  # Fewer would not repay the making.
SOURCE = """
#include <algorithm>
#include <condition_variable>
#include <deque>
#include <filesystem>
#include <fstream>
#include <functional>
#include <future>
#include <iostream>
#include <map>
#include <random>
#include <ranges>
#include <set>
#include <span>
#include <thread>

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>
#include <absl/log/check.h>
#include <absl/status/statusor.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>
#include <absl/time/clock.h>

#ifdef PROTOBUF_USE_DLLS
#include <google/protobuf/generated_message_reflection.h>
#include <google/protobuf/generated_message_tctable_decl.h>
#include <google/protobuf/map_field.h>
#include <google/protobuf/message.h>
#endif
#ifdef SPDLOG_COMPILED_LIB
#include <spdlog/spdlog.h>
#endif
#ifndef __OPTIMIZE__  // Only tests are built so.
#include <gmock/gmock.h>
#endif
"""


class Headers:
    """One for each set of macros and options, made in `directory` when first wanted."""

    def __init__(self, directory: Path, jobs: Iterable[list[str]]) -> None:
        self._users = Counter(map(without_own_folders, jobs))
        self._source = directory / "libraries.h"
        self._source.write_text(SOURCE)
        self._made: dict[tuple[str, ...], Path] = {}
        self._lock = threading.Lock()

    def flags_to_add(self, flags: list[str]) -> list[str]:
        shared = without_own_folders(flags)
        if self._users[shared] < MIN_USERS:
            return []
        with self._lock:
            if shared not in self._made:
                output = self._source.with_suffix(f".{len(self._made)}.pch")
                compiler = ["clang++-22", "-x", "c++-header", "-fpch-instantiate-templates", "-w"]
                subprocess.run([*compiler, *shared, self._source, "-o", output], check=True)
                self._made[shared] = output
            return ["-include-pch", str(self._made[shared])]


def without_own_folders(flags: list[str]) -> tuple[str, ...]:
    kept = []
    words = iter(flags)
    for word in words:
        if word in ("-iquote", "-isystem"):
            if os.path.isabs(folder := next(words)):
                kept += [word, folder]
        elif not word.startswith("-I"):
            kept.append(word)
    return tuple(kept)
