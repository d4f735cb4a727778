// An open snapshot: its mapped manifest, and the reading of its files.
//
// Opening fetches all that reading needs, so nothing here calls metad afterwards unless a chunk
// cannot be read. Blob ids are never reused, so a deleted snapshot cannot lead to other bytes: its
// chunks are either still there or missing.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>

#include "client/files/file_reader.h"
#include "client/manifest/cache.h"
#include "client/manifest/manifest.h"
#include "client/snapshots/inode_numbers.h"
#include "client/snapshots/moved_blobs.h"

namespace millrace::client {

absl::Status SnapshotDeleted();  // ESTALE.

// Thread-safe. It must not be used after its FileSystem is gone.
class FrozenTree {
 public:
  static absl::StatusOr<std::shared_ptr<FrozenTree>> Open(const DataPath& path,
                                                          const ManifestCache& cache,
                                                          Context& context, proto::Snapshot record);

  const DataPath& path() const { return path_; }
  const proto::Snapshot& record() const { return record_; }
  const Manifest& manifest() const { return *manifest_; }
  InodeId InodeOf(uint32_t entry) const { return FrozenInode(record_.id(), entry); }

  absl::StatusOr<ExtentMapPtr> Extents(const Manifest::Entry& entry) const;
  // A regular file comes with all of its extents, unless it has more than `max_extents`.
  absl::StatusOr<NodePtr> NodeOf(Manifest::Entry entry, uint64_t max_extents) const;

  // For work that goes by the manifest's tables, and so passes through no directory. It looks at
  // those whose paths, with a slash at the end, begin with `prefix`.
  absl::Status CheckMayListAll(const proto::Credentials& who, std::string_view prefix = {}) const;

  // Asks metad, and gives ESTALE if the snapshot has been deleted.
  absl::Status CheckExists(Context& context);
  MovedBlobs& moved() { return moved_; }
  void NoteDeleted() { deleted_ = true; }
  bool known_deleted() const { return deleted_; }

 private:
  FrozenTree(const DataPath& path, proto::Snapshot record)
      : path_(path), record_(std::move(record)) {}

  absl::Status FetchExtents(Context& context);
  absl::Status MapIndex(const ManifestCache& cache, Context& context);

  const DataPath& path_;
  const proto::Snapshot record_;
  ExtentMapPtr manifest_extents_;
  std::unique_ptr<Mapping> mapping_;
  std::unique_ptr<Manifest> manifest_;
  MovedBlobs moved_;
  std::atomic<bool> deleted_ = false;
};

// Reads a file of a snapshot, whose node has all of its extents.
class FrozenReader final : public FileReader {
 public:
  FrozenReader(FrozenTree& tree, NodePtr node)
      : FileReader(tree.path()), tree_(tree), node_(std::move(node)), map_(node_->map) {}

  // Fills `buffer`, which must lie within the file.
  absl::Status ReadExactly(Context& context, uint64_t offset, std::span<char> buffer);

 private:
  absl::Status Settle(Context&, uint64_t, uint64_t) override { return absl::OkStatus(); }
  absl::StatusOr<View> Look(Context& context, uint64_t offset) override;
  absl::StatusOr<View> LookAgain(Context& context, uint64_t offset,
                                 const absl::Status& failure) override;

  FrozenTree& tree_;
  const NodePtr node_;
  std::mutex mutex_;
  ExtentMapPtr map_;  // Guarded by mutex_. The node's, with the latest records of its blobs.
};

}  // namespace millrace::client
