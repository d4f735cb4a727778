// Which inodes a client may name. Calls name them by number, and numbers are easy to guess.
//
// An inode is *within reach* if a path that the token's user may follow leads to it from the
// token's root. That is found out by walking up: from a directory or a file with one name to its
// parent, and from any other inode to its *homes*. Verdicts on directories are kept until any
// directory moves or has its permissions changed. A file that the client has open stays within
// reach, whatever becomes of its paths.
//
// Paths keep their full names, so the client may also pass through the directories above its root,
// straight down.
#pragma once

#include <mutex>
#include <optional>
#include <span>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "common/trust/token.h"
#include "metad/store/store.h"

namespace millrace::metad {

// Thread-safe. It takes none of the store's locks.
class Reach {
 public:
  Reach(const Store& store, Bearer bearer);

  const Bearer& bearer() const { return bearer_; }
  bool is_total() const { return is_total_; }  // If so, every check passes.

  // EACCES unless it is within reach.
  absl::Status Check(const proto::InodeRecord& inode);
  // The same, but having it open does not count. For giving it a name, which would last.
  absl::Status CheckByPath(const proto::InodeRecord& inode);
  // As Check, but a directory above the root passes too, if `name` is absent or leads on down.
  absl::Status CheckOnTheWay(const proto::InodeRecord& inode,
                             std::optional<std::string_view> name = std::nullopt);

  void NoteOpen(std::span<const uint64_t> inodes);  // All that it has.

 private:
  // The rest need mutex_.
  absl::Status Refresh();
  absl::StatusOr<bool> Holds(const proto::InodeRecord& inode);
  // Whether the directory is within reach and may be searched.
  absl::StatusOr<bool> MayEnter(uint64_t directory);
  bool MaySearch(const proto::Attr& directory) const;

  const Store& store_;
  const Bearer bearer_;
  const bool is_total_;

  std::mutex mutex_;  // Guards all below.
  std::optional<uint64_t> tree_version_;
  uint64_t root_ = 0;                                    // 0 if nothing is within reach.
  absl::flat_hash_map<uint64_t, std::string> way_down_;  // From each directory above the root.
  absl::flat_hash_map<uint64_t, bool> verdicts_;         // Of MayEnter.
  absl::flat_hash_set<uint64_t> open_;
};

}  // namespace millrace::metad
