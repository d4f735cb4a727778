// Snapshots and their holds on blobs.
//
// A snapshot has its id from when its view is opened, and gathers holds while that is scanned. It
// is *unlisted* until it is published, and again once it is deleted. The holds of an unlisted
// snapshot that has no view are dropped in the background, so a restart needs no special case.
#pragma once

#include <cstdint>
#include <deque>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "metad/targets/blob_table.h"
#include "proto/trees.pb.h"

namespace millrace::metad {

// Oldest first.
absl::StatusOr<std::vector<proto::Snapshot>> LoadSnapshots(const View& view,
                                                           const proto::Attr& directory);

// The directory that has the snapshot. ESTALE if none has.
absl::StatusOr<InodeId> DirectoryOfSnapshot(const View& view, uint64_t snapshot);

// Reads the snapshot's first list of holds from the number `from` on, and gives its key. That is
// empty if there is none.
absl::StatusOr<std::string> FindHoldList(const View& view, uint64_t snapshot, uint64_t from,
                                         proto::HoldList& list);

// Thread-safe.
class SnapshotTable {
 public:
  static constexpr size_t kHoldsPerList = 1024;

  SnapshotTable(Store& store, BlobTable& blobs) : store_(store), blobs_(blobs) {}

  absl::Status Load();

  static void Begin(Transaction& transaction, uint64_t snapshot);

  // Adds holds on blobs, in ascending order, that the snapshot has none on yet.
  absl::Status Hold(Transaction& transaction, uint64_t snapshot, std::span<const uint64_t> blobs);

  // It has begun, and will never be published. It may be called under any lock.
  void Abandon(uint64_t snapshot);

  // These three need the tree lock.
  void Publish(Transaction& transaction, const proto::Snapshot& snapshot);
  void Delete(Transaction& transaction, const proto::Snapshot& snapshot);
  // A directory somewhere below `top` that has snapshots, or 0.
  absl::StatusOr<InodeId> FindBelow(InodeId top) const;

  // Writes one bounded batch, and returns whether there may be more to do. For one thread only.
  absl::StatusOr<bool> DropSomeHolds();
  bool IsDroppingHolds() const;

 private:
  struct Dropping {
    uint64_t snapshot = 0;
    uint64_t next_list = 0;
  };

  // True if that was all.
  absl::StatusOr<bool> DropOneList(Dropping& dropping);

  Store& store_;
  BlobTable& blobs_;
  absl::flat_hash_map<InodeId, uint32_t> counts_;  // Guarded by the tree lock. By directory.
  mutable std::mutex mutex_;
  std::deque<Dropping> dropping_;  // Guarded by mutex_.
};

}  // namespace millrace::metad
