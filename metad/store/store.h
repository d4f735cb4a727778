// metad's durable state: the database, its journal, and the locks and caches in front of them.
//
// Inodes are spread over shards by id. A shard's lock guards its inodes with their entries, extents
// and attributes, and a cache of their records. Everything is changed through a Transaction.
#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <mutex>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "common/ids.h"
#include "metad/store/database.h"
#include "metad/store/syncer.h"
#include "proto/metad_store.pb.h"

namespace millrace::metad {

inline constexpr uint32_t kMaxNameHashBits = 55;

// ESTALE if the inode does not exist.
absl::Status LoadInode(const View& view, InodeId id, proto::InodeRecord& record);

// Thread-safe.
class Store {
 public:
  // Fills an empty database, durably. Fewer bits make names collide, which only a test wants.
  static absl::Status Format(Journal& journal, const proto::Attr& root,
                             uint32_t name_hash_bits = kMaxNameHashBits);

  // Begins a new epoch. The database and the journal must outlive the result.
  static absl::StatusOr<std::unique_ptr<Store>> Open(const Database& database, Journal& journal,
                                                     std::string_view boot);

  const View& latest() const { return database_.latest(); }
  std::unique_ptr<View> Snapshot() const { return database_.Snapshot(); }
  std::unique_ptr<View> SettledSnapshot() const { return database_.SettledSnapshot(); }
  const Journal& journal() const { return journal_; }
  uint64_t position() const { return journal_.position(); }
  Syncer& syncer() { return syncer_; }
  const proto::StoreHeader& header() const { return header_; }
  uint64_t inode_count() const { return inode_count_; }
  // Goes up just after a directory has moved, or its permissions have changed.
  uint64_t tree_version() const { return tree_version_; }

  // A counter in memory that starts here stays above all of its values in earlier epochs.
  uint64_t epoch_start() const { return header_.epoch() << 40; }

  // A power cut can lose changes that clients have seen, and their version numbers must not come to
  // mean anything else. So after a reboot every inode counts as having changed: this raises the
  // versions of one that has been loaded above all earlier ones.
  void LiftVersions(proto::Attr& attr) const;

  // Whether it was made from a backup, and no administrator has accepted it yet.
  bool is_restored() const { return restored_; }
  absl::Status AcceptRestore();

  // Whether the accounts of usage are true. Set it only before other threads use the store.
  bool is_usage_kept() const { return header_.usage_epoch() == header_.epoch(); }
  absl::Status SetUsageKept(bool kept);

  // Why the last batch could not be written, if it could not.
  absl::Status failure() const;

 private:
  friend class Transaction;

  // The locks, in the order in which they are taken.
  static constexpr uint32_t kTreeLock = 0;
  static constexpr uint32_t kShards = 1024;
  static constexpr uint32_t kBlobLock = kShards + 1;
  static uint32_t LockOf(InodeId id) { return 1 + (id.value() % kShards); }

  struct Shard {
    absl::flat_hash_map<InodeId, std::shared_ptr<const proto::InodeRecord>> cache;
    int64_t inodes = 0;
  };

  Store(const Database& database, Journal& journal)
      : database_(database), journal_(journal), syncer_(journal) {}

  Shard& ShardOf(InodeId id) { return shards_[id.value() % kShards]; }
  void Cache(InodeId id, std::shared_ptr<const proto::InodeRecord> record);
  absl::StatusOr<InodeId> NewInodeId();
  absl::Status Append(const Batch& batch);

  const Database& database_;
  Journal& journal_;
  proto::StoreHeader header_;

  std::array<std::mutex, kBlobLock + 1> locks_;
  std::array<Shard, kShards> shards_;  // Each guarded by its lock.
  std::atomic<int64_t> inode_count_ = 0;
  std::atomic<uint64_t> tree_version_ = 0;

  std::mutex id_mutex_;
  uint64_t next_inode_ = 0;   // Guarded by id_mutex_.
  uint64_t inode_limit_ = 0;  // Guarded by id_mutex_. Durable: a restart begins here.

  std::atomic<bool> restored_ = false;
  std::atomic<bool> failing_ = false;
  mutable std::mutex failure_mutex_;
  absl::Status failure_;  // Guarded by failure_mutex_.

  Syncer syncer_;
};

}  // namespace millrace::metad
