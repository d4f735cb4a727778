// What the parts of the engine share during one run.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>

#include "sync/engine.h"
#include "sync/hard_links.h"

namespace millrace::sync {

// A directory of the source, and its counterpart.
struct Folder {
  std::string path;  // Empty, or ending in a slash.
  DirectoryPtr from;
  DirectoryPtr to;  // Null if a dry run would have made it.
  bool is_new = false;
  bool files_match = false;  // The summaries agree, so only subdirectories need a look.

  std::once_flag opened_up;
  std::atomic<bool> changed = false;
  std::atomic<bool> failed = false;
  std::atomic<uint64_t> files = 0;  // These two make the summary, if the destination wants one.
  std::atomic<uint64_t> fingerprint = 0;
};
// Whoever lets go of it last finishes the directory.
using FolderPtr = std::shared_ptr<Folder>;

// How to tell the root of a tree.
struct Root {
  std::string address;
  Identity identity;
};

// Thread-safe.
class Run {
 public:
  Run(Tree& source, Tree& destination, const Options& options, Counts& counts);

  // Reports a failure, if it is one. One that every other file would meet too stops the run.
  bool Check(Folder& folder, std::string_view name, const absl::Status& status);
  absl::Status Stopped();

  // Refuses a directory of one tree that is the root of the other, since the two may overlap.
  absl::Status CheckIsNotSource(std::string_view path, const Directory& to) const;
  absl::Status CheckIsNotDestination(const Directory& from) const;

  // Comes before each change to a folder's names. False in a dry run, which only tells of it.
  bool BeginChange(Folder& folder, std::string_view verb, std::string_view name);

  // Reduces an entry of the source to what the destination can be given.
  void Adapt(Entry& entry, const Entry* old) const;

  // The destination now has this file as the source does.
  void NoteInPlace(Folder& folder, const Entry& entry) const;

  Tree& source;
  Tree& destination;
  const Tree::Traits source_traits;
  const Tree::Traits destination_traits;
  const proto::Credentials writer = destination.user();
  const size_t batch_files;
  const Options& options;
  Counts& counts;
  Root source_root;
  Root destination_root;
  HardLinks hard_links;
  std::atomic<uint64_t> replaced_files = 0;

 private:
  std::atomic<bool> stopping_ = false;
  std::mutex mutex_;
  absl::Status why_stopped_;  // Guarded by mutex_.
};

}  // namespace millrace::sync
