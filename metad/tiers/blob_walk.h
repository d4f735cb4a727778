// Goes through the blobs of a tree as it was at one instant, a bounded page at a time: those of its
// files, and those that the snapshots of its directories hold.
#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/status/statusor.h"
#include "metad/trees/tree_scan.h"

namespace millrace::metad {

class BlobWalk {
 public:
  struct Page {
    std::vector<uint64_t> blobs;  // Ascending. Another page may have some of them too.
    bool of_snapshot = false;
  };

  // It leaves out the `excluded` inodes, and all that lies under them.
  BlobWalk(std::unique_ptr<View> view, InodeId top, absl::flat_hash_set<uint64_t> excluded)
      : view_(std::move(view)), top_(top), excluded_(std::move(excluded)) {}

  // ESTALE if the top has been removed.
  absl::StatusOr<Page> Next();
  bool finished() const { return has_begun_ && position_.finished() && snapshots_.empty(); }

 private:
  absl::StatusOr<Page> NextHolds();
  absl::Status Take(const proto::TreeEntry& entry, Page& page);

  std::unique_ptr<View> view_;
  InodeId top_;
  absl::flat_hash_set<uint64_t> excluded_;
  bool has_begun_ = false;
  ScanPosition position_;
  bool skipping_ = false;  // The last entry, which may be continued.
  std::deque<uint64_t> snapshots_;
  uint64_t next_hold_ = 0;  // Of the first of them.
};

}  // namespace millrace::metad
