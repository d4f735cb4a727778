#include "metad/trees/snapshot_table.h"

#include <algorithm>

#include "absl/container/flat_hash_set.h"

namespace millrace::metad {

absl::StatusOr<std::vector<proto::Snapshot>> LoadSnapshots(const View& view,
                                                           const proto::Attr& directory) {
  std::vector<proto::Snapshot> snapshots;
  if (directory.snapshot_count() == 0) return snapshots;
  const std::string prefix = Key(Table::kSnapshots, directory.inode());
  RETURN_IF_ERROR(
      view.Scan(prefix, KeyAfter(prefix),
                [&](std::string_view key, std::string_view value) -> absl::StatusOr<bool> {
                  if (!snapshots.emplace_back().ParseFromString(value)) return Damaged(key);
                  return snapshots.size() < directory.snapshot_count();
                }));
  return snapshots;
}

absl::StatusOr<InodeId> DirectoryOfSnapshot(const View& view, uint64_t snapshot) {
  proto::Counter directory;
  ASSIGN_OR_RETURN(const bool found, view.Find(Key(Table::kSnapshotIds, snapshot), directory));
  if (!found) return Error(ESTALE, "the snapshot has been deleted");
  return InodeId(directory.value());
}

absl::StatusOr<std::string> FindHoldList(const View& view, uint64_t snapshot, uint64_t from,
                                         proto::HoldList& list) {
  std::string found;
  const auto take = [&](std::string_view key, std::string_view value) -> absl::StatusOr<bool> {
    if (!list.ParseFromString(value)) return Damaged(key);
    found = key;
    return false;
  };
  RETURN_IF_ERROR(
      view.Scan(Key(Table::kHolds, snapshot, from), KeyAfter(Key(Table::kHolds, snapshot)), take));
  return found;
}

absl::Status SnapshotTable::Load() {
  const View& view = store_.latest();
  RETURN_IF_ERROR(view.ForEach<proto::Counter>(
      Table::kSnapshotIds, [&](std::string_view, const proto::Counter& directory) {
        ++counts_[InodeId(directory.value())];
        return absl::OkStatus();
      }));
  return view.ForEach<proto::Counter>(Table::kUnlisted,
                                      [&](std::string_view key, const proto::Counter&) {
                                        Abandon(KeyNumber(key, 0));
                                        return absl::OkStatus();
                                      });
}

void SnapshotTable::Begin(Transaction& transaction, uint64_t snapshot) {
  transaction.Put(Key(Table::kUnlisted, snapshot), std::string());
}

absl::Status SnapshotTable::Hold(Transaction& transaction, uint64_t snapshot,
                                 std::span<const uint64_t> blobs) {
  RETURN_IF_ERROR(blobs_.ChangeHolds(transaction, snapshot, blobs, BlobTable::Holding::kBegins));
  for (size_t first = 0; first < blobs.size(); first += kHoldsPerList) {
    const auto some = blobs.subspan(first, std::min(kHoldsPerList, blobs.size() - first));
    proto::HoldList list;
    list.mutable_blobs()->Add(some.begin(), some.end());
    transaction.Put(Key(Table::kHolds, snapshot, some.front()), list);
  }
  return absl::OkStatus();
}

void SnapshotTable::Abandon(uint64_t snapshot) {
  const std::lock_guard lock(mutex_);
  dropping_.push_back({.snapshot = snapshot});
}

void SnapshotTable::Publish(Transaction& transaction, const proto::Snapshot& snapshot) {
  const InodeId directory(snapshot.directory());
  proto::Counter record;
  record.set_value(static_cast<int64_t>(directory.value()));
  transaction.Put(Key(Table::kSnapshotIds, snapshot.id()), record);
  transaction.Put(Key(Table::kSnapshots, directory, snapshot.id()), snapshot);
  transaction.Delete(Key(Table::kUnlisted, snapshot.id()));
  transaction.OnCommit([this, directory] { ++counts_[directory]; });
}

void SnapshotTable::Delete(Transaction& transaction, const proto::Snapshot& snapshot) {
  const InodeId directory(snapshot.directory());
  transaction.Delete(Key(Table::kSnapshotIds, snapshot.id()));
  transaction.Delete(Key(Table::kSnapshots, directory, snapshot.id()));
  transaction.Put(Key(Table::kUnlisted, snapshot.id()), std::string());
  transaction.OnCommit([this, directory, id = snapshot.id()] {
    if (--counts_[directory] == 0) counts_.erase(directory);
    Abandon(id);
  });
}

absl::StatusOr<InodeId> SnapshotTable::FindBelow(InodeId top) const {
  absl::flat_hash_set<InodeId> passed;
  proto::InodeRecord record;
  for (const auto& [directory, count] : counts_) {
    if (directory == top) continue;
    for (InodeId id = directory; id != kRootInode && passed.insert(id).second;) {
      RETURN_IF_ERROR(LoadInode(store_.latest(), id, record));
      id = InodeId(record.attr().parent());
      if (id == top) return directory;
    }
  }
  return InodeId();
}

absl::StatusOr<bool> SnapshotTable::DropOneList(Dropping& dropping) {
  Transaction transaction(store_);
  proto::HoldList list;
  ASSIGN_OR_RETURN(const std::string found,
                   FindHoldList(transaction.view(), dropping.snapshot, dropping.next_list, list));
  if (found.empty()) {
    transaction.Delete(Key(Table::kUnlisted, dropping.snapshot));
  } else {
    RETURN_IF_ERROR(blobs_.ChangeHolds(transaction, dropping.snapshot, list.blobs(),
                                       BlobTable::Holding::kEnds));
    transaction.Delete(found);
  }
  RETURN_IF_ERROR(transaction.Commit());
  dropping.next_list = KeyNumber(found, 1) + 1;
  return found.empty();
}

absl::StatusOr<bool> SnapshotTable::DropSomeHolds() {
  std::unique_lock lock(mutex_);
  if (dropping_.empty()) return false;
  Dropping dropping = dropping_.front();
  lock.unlock();
  const absl::StatusOr<bool> finished = DropOneList(dropping);
  lock.lock();
  dropping_.pop_front();
  // To the back, so that a damaged snapshot holds up no other.
  if (!finished.value_or(false)) dropping_.push_back(dropping);
  RETURN_IF_ERROR(finished.status());
  return true;
}

bool SnapshotTable::IsDroppingHolds() const {
  const std::lock_guard lock(mutex_);
  return !dropping_.empty();
}

}  // namespace millrace::metad
