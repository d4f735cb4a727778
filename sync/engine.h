// Makes one tree look like another.
//
// Threads walk both trees together. For each directory, the destination's names are held in memory
// and the source's stream past them. What must be copied gathers in a batch, across directories,
// and a full batch goes to an idle thread, or else its filler carries it out; so the walk cannot
// run far ahead, and several batches are under way at once. A directory gets its own attributes
// last, when nothing that could still change it is left.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <string_view>

#include "sync/tree.h"

namespace millrace::sync {

// The hooks are called from many threads at once, with paths from the root of either tree.
struct Options {
  bool delete_extras = false;
  bool dry_run = false;
  std::function<bool()> interrupted;
  std::function<void(std::string_view path, const absl::Status&)> on_failure;
  std::function<void(std::string_view verb, std::string_view path)> on_plan;  // In a dry run.
};

// A file is anything but a directory.
struct Counts {
  std::atomic<uint64_t> copied = 0;
  std::atomic<uint64_t> updated = 0;  // Only their attributes.
  std::atomic<uint64_t> unchanged = 0;
  std::atomic<uint64_t> directories = 0;  // That were made.
  std::atomic<uint64_t> deleted = 0;      // Files and directories.
  std::atomic<uint64_t> failed = 0;
  std::atomic<uint64_t> copied_bytes = 0;
  std::atomic<uint64_t> skipped_bytes = 0;  // Holes, and files that needed no copy.
};

// Refuses two trees, given by their addresses, if copying would feed on itself or delete the
// source.
absl::Status CheckApart(std::string_view source, std::string_view destination, bool deleting);

// An error means that it stopped early. Failures of single files only go to `on_failure`.
absl::Status Sync(Tree& source, Tree& destination, const Options& options, Counts& counts);

}  // namespace millrace::sync
