// The numbers by which the kernel knows inodes.
//
// They are the inode numbers, with two exceptions. The root of the mount is 1, whichever directory
// it is. And a directory that another client has moved gets a second number for its new place: the
// kernel would otherwise have to move its own entry during the look-up, and fails with ESTALE if
// the locks for that are taken, as they always are inside rename(2).
#pragma once

#include <fuse3/fuse_lowlevel.h>

#include <cstdint>
#include <mutex>

#include "absl/container/flat_hash_map.h"
#include "absl/container/inlined_vector.h"
#include "common/ids.h"

namespace millrace::fuse {

// Thread-safe, once the root is set.
class NodeIds {
 public:
  using Ids = absl::InlinedVector<fuse_ino_t, 2>;

  // No inode has this one, and aliases never get so far.
  static constexpr fuse_ino_t kCacheChannel = (uint64_t{1} << 63) - 1;

  void SetRoot(InodeId root) { root_ = root; }
  InodeId root() const { return root_; }

  InodeId InodeOf(fuse_ino_t id) const;
  Ids IdsOf(InodeId inode) const;

  // The kernel gains a reference to a directory in `parent`, under the number that this gives.
  fuse_ino_t ReferenceDirectory(InodeId directory, fuse_ino_t parent, bool& is_new);
  void Forget(fuse_ino_t id, uint64_t count);

  // The kernel has moved an inode itself.
  void NoteMoved(InodeId inode, fuse_ino_t from, fuse_ino_t to);

 private:
  struct Place {
    fuse_ino_t id = 0;
    fuse_ino_t parent = 0;
    uint64_t references = 0;
  };

  // No inode has a number in this range.
  static constexpr fuse_ino_t kFirstAlias = uint64_t{0x7fff} << 48;
  static constexpr bool IsAlias(fuse_ino_t id) { return id >> 48 == kFirstAlias >> 48; }

  InodeId root_;

  mutable std::mutex mutex_;  // Guards all below.
  absl::flat_hash_map<InodeId, absl::InlinedVector<Place, 1>> directories_;
  absl::flat_hash_map<fuse_ino_t, InodeId> aliases_;
  fuse_ino_t next_alias_ = kFirstAlias;
};

}  // namespace millrace::fuse
