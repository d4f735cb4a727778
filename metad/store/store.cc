#include "metad/store/store.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <random>

#include "absl/strings/str_cat.h"

namespace millrace::metad {
namespace {

constexpr uint64_t kInodesPerReservation = 1 << 16;
constexpr size_t kCachedPerShard = 56;  // Fills a table of 64 slots.
constexpr size_t kMaxCachedVariableBytes = 512;
constexpr int kMaxCachedHomes = 8;

Write CounterWrite(std::string key, uint64_t value) {
  proto::Counter counter;
  counter.set_value(static_cast<int64_t>(value));
  return {.key = std::move(key), .value = counter.SerializeAsString()};
}

Write HeaderWrite(const proto::StoreHeader& header) {
  return {.key = Key(Table::kSingles, Single::kHeader), .value = header.SerializeAsString()};
}

}  // namespace

absl::Status LoadInode(const View& view, InodeId id, proto::InodeRecord& record) {
  const std::string key = Key(Table::kInodes, id);
  ASSIGN_OR_RETURN(const bool found, view.Find(key, record));
  if (found && record.attr().inode() != id.value()) return Damaged(key);
  if (!found || record.has_freed_up_to()) {
    return Error(ESTALE, absl::StrCat("inode ", id.value(), " no longer exists"));
  }
  return absl::OkStatus();
}

absl::Status Store::Format(Journal& journal, const proto::Attr& root, uint32_t name_hash_bits) {
  std::random_device entropy;
  std::uniform_int_distribution<uint64_t> any;
  proto::StoreHeader header;
  header.set_name_key_low(any(entropy));
  header.set_name_key_high(any(entropy));
  header.set_name_hash_bits(name_hash_bits);
  proto::InodeRecord record;
  *record.mutable_attr() = root;
  RETURN_IF_ERROR(journal.Append({
      HeaderWrite(header),
      {.key = Key(Table::kInodes, kRootInode), .value = record.SerializeAsString()},
      CounterWrite(Key(Table::kInodeCounts, kRootInode.value() % kShards), 1),
      CounterWrite(Key(Table::kSingles, Single::kInodeLimit), kRootInode.value() + 1),
  }));
  return journal.Sync();
}

absl::StatusOr<std::unique_ptr<Store>> Store::Open(const Database& database, Journal& journal,
                                                   std::string_view boot) {
  std::unique_ptr<Store> store(new Store(database, journal));
  const View& view = database.latest();
  proto::StoreHeader& header = store->header_;
  const std::string header_key = Key(Table::kSingles, Single::kHeader);
  RETURN_IF_ERROR(view.Load(header_key, header));
  if (header.name_hash_bits() == 0 || header.name_hash_bits() > kMaxNameHashBits) {
    return Damaged(header_key);
  }

  proto::Counter limit;
  const std::string limit_key = Key(Table::kSingles, Single::kInodeLimit);
  RETURN_IF_ERROR(view.Load(limit_key, limit));
  if (limit.value() <= 1) return Damaged(limit_key);
  store->next_inode_ = store->inode_limit_ = limit.value();

  RETURN_IF_ERROR(view.ForEach<proto::Counter>(
      Table::kInodeCounts, [&](std::string_view key, const proto::Counter& count) {
        if (KeyNumber(key, 0) >= kShards) return Damaged(key);
        store->shards_[KeyNumber(key, 0)].inodes = count.value();
        store->inode_count_ += count.value();
        return absl::OkStatus();
      }));

  // A metad that knows nothing of usage leaves this behind, and so does the restore of a backup.
  if (header.epoch() != 0 && store->is_usage_kept()) header.set_usage_epoch(header.epoch() + 1);
  header.set_epoch(header.epoch() + 1);
  if (header.epoch() > 1 && header.boot() != boot) {
    header.set_least_version(store->epoch_start());
    header.set_reboot_position(journal.position());
  }
  header.set_boot(boot);
  store->restored_ = header.restored();
  RETURN_IF_ERROR(journal.Append({HeaderWrite(header)}));
  RETURN_IF_ERROR(store->syncer_.SyncNow());
  return store;
}

void Store::LiftVersions(proto::Attr& attr) const {
  attr.set_version(std::max(attr.version(), header_.least_version()));
  attr.set_data_version(std::max(attr.data_version(), header_.least_version()));
}

absl::Status Store::AcceptRestore() {
  proto::StoreHeader header = header_;
  header.clear_restored();
  RETURN_IF_ERROR(Append({HeaderWrite(header)}));
  restored_ = false;
  return absl::OkStatus();
}

absl::Status Store::SetUsageKept(bool kept) {
  header_.set_usage_epoch(kept ? header_.epoch() : 0);
  RETURN_IF_ERROR(Append({HeaderWrite(header_)}));
  return syncer_.SyncNow();
}

absl::Status Store::failure() const {
  const std::lock_guard lock(failure_mutex_);
  return failure_;
}

void Store::Cache(InodeId id, std::shared_ptr<const proto::InodeRecord> record) {
  auto& cache = ShardOf(id).cache;
  const proto::Attr& attr = record->attr();
  if (record->has_freed_up_to() || record->has_guards() || record->homes_size() > kMaxCachedHomes ||
      attr.link_target().size() + attr.access_acl().size() + attr.default_acl().size() >
          kMaxCachedVariableBytes) {
    cache.erase(id);
    return;
  }
  if (cache.size() >= kCachedPerShard && !cache.contains(id)) {
    // The newcomer's id picks the victim, so that no place in the table is always the one to go.
    cache.erase(std::next(cache.begin(), static_cast<int>(absl::HashOf(id) % cache.size())));
  }
  cache.insert_or_assign(id, std::move(record));
}

absl::StatusOr<InodeId> Store::NewInodeId() {
  const std::lock_guard lock(id_mutex_);
  if (next_inode_ == inode_limit_) {
    const uint64_t limit = inode_limit_ + kInodesPerReservation;
    if (limit > kMaxLocalId) return Error(ENOSPC, "the cluster has run out of inode numbers");
    RETURN_IF_ERROR(Append({CounterWrite(Key(Table::kSingles, Single::kInodeLimit), limit)}));
    RETURN_IF_ERROR(syncer_.SyncNow());
    inode_limit_ = limit;
  }
  return InodeId(next_inode_++);
}

absl::Status Store::Append(const Batch& batch) {
  absl::Status status = journal_.Append(batch);
  if (status.ok()) syncer_.NoteWrite();
  if (status.ok() == failing_) {
    const std::lock_guard lock(failure_mutex_);
    if (status.ok() && !failure_.ok()) spdlog::info("changes can be stored again");
    if (!status.ok() && failure_.ok()) spdlog::error("cannot store changes: {}", status.message());
    failure_ = status;
    failing_ = !status.ok();
  }
  return status;
}

}  // namespace millrace::metad
