#include "metad/store/transaction.h"

#include <sys/stat.h>

#include <algorithm>

#include "absl/log/check.h"

namespace millrace::metad {
namespace {

bool ChangesPaths(const proto::InodeRecord& old, const proto::InodeRecord& now) {
  const proto::Attr& before = old.attr();
  const proto::Attr& after = now.attr();
  return S_ISDIR(before.mode()) &&
         (before.parent() != after.parent() || old.name() != now.name() ||
          old.entries_id() != now.entries_id() || before.mode() != after.mode() ||
          before.uid() != after.uid() || before.gid() != after.gid() ||
          before.access_acl() != after.access_acl());
}

}  // namespace

proto::InodeRecord& Inode::Amend() {
  if (after_ == nullptr) after_ = std::make_shared<proto::InodeRecord>(*before_);
  return *after_;
}

proto::Attr& Inode::Change() {
  proto::Attr& attr = *Amend().mutable_attr();
  if (!std::exchange(changed_, true)) attr.set_version(attr.version() + 1);
  return attr;
}

absl::Status Transaction::Lock(uint32_t lock) {
  const auto place = std::ranges::lower_bound(held_, lock);
  if (place == held_.end()) {
    store_.locks_[lock].lock();
  } else if (*place == lock) {
    return absl::OkStatus();
  } else if (!store_.locks_[lock].try_lock()) {
    missed_ = lock;
    return Error(EDEADLK);
  }
  held_.insert(place, lock);
  return absl::OkStatus();
}

void Transaction::LockBlobs() { CHECK_OK(Lock(Store::kBlobLock)); }

void Transaction::Unlock() {
  for (const uint32_t lock : held_) store_.locks_[lock].unlock();
}

bool Transaction::Retry() {
  if (!missed_) return false;
  inodes_.clear();
  index_.clear();
  batch_.clear();
  updates_.clear();
  Unlock();
  held_.insert(std::ranges::lower_bound(held_, *missed_), *missed_);
  missed_.reset();
  for (const uint32_t lock : held_) store_.locks_[lock].lock();
  return true;
}

Inode* Transaction::FindRead(InodeId id) {
  constexpr size_t kFew = 8;
  if (inodes_.size() <= kFew) {
    const auto found = std::ranges::find(inodes_, id, &Inode::id_);
    return found == inodes_.end() ? nullptr : &*found;
  }
  for (auto at = inodes_.rbegin(); index_.size() < inodes_.size(); ++at) index_[at->id_] = &*at;
  const auto found = index_.find(id);
  return found == index_.end() ? nullptr : found->second;
}

absl::StatusOr<Inode*> Transaction::Read(InodeId id) {
  if (Inode* const known = FindRead(id)) return known;
  RETURN_IF_ERROR(Lock(Store::LockOf(id)));
  std::shared_ptr<const proto::InodeRecord> record;
  const auto& cache = store_.ShardOf(id).cache;
  if (const auto cached = cache.find(id); cached != cache.end()) {
    record = cached->second;
  } else {
    auto loaded = std::make_shared<proto::InodeRecord>();
    RETURN_IF_ERROR(LoadInode(view(), id, *loaded));
    store_.LiftVersions(*loaded->mutable_attr());
    record = std::move(loaded);
    store_.Cache(id, record);
  }
  Inode& inode = inodes_.emplace_back();
  inode.id_ = id;
  inode.before_ = std::move(record);
  return &inode;
}

absl::StatusOr<Inode*> Transaction::ReadEvenIfFreed(InodeId id) {
  if (absl::StatusOr<Inode*> found = Read(id); ErrnoOf(found.status()) != ESTALE) return found;
  auto record = std::make_shared<proto::InodeRecord>();
  RETURN_IF_ERROR(view().Load(Key(Table::kInodes, id), *record));
  Inode& inode = inodes_.emplace_back();
  inode.id_ = id;
  inode.before_ = std::move(record);
  return &inode;
}

absl::StatusOr<Inode*> Transaction::NewInode() {
  ASSIGN_OR_RETURN(const InodeId id, store_.NewInodeId());
  RETURN_IF_ERROR(Lock(Store::LockOf(id)));
  Inode& inode = inodes_.emplace_back();
  inode.id_ = id;
  inode.after_ = std::make_shared<proto::InodeRecord>();
  store_.LiftVersions(*inode.after_->mutable_attr());
  inode.Change().set_inode(id.value());
  return &inode;
}

void Transaction::Put(std::string key, std::string value) {
  constexpr size_t kTypicalWrites = 8;
  batch_.reserve(kTypicalWrites);
  batch_.push_back({.key = std::move(key), .value = std::move(value)});
}

void Transaction::Put(std::string key, const google::protobuf::MessageLite& record) {
  Put(std::move(key), record.SerializeAsString());
}

void Transaction::Delete(std::string key) {
  batch_.push_back({.key = std::move(key), .value = std::nullopt});
}

bool Transaction::has_writes() const {
  return !batch_.empty() || std::ranges::any_of(inodes_, [](const Inode& inode) {
    return inode.after_ != nullptr || inode.deleted_;
  });
}

void Transaction::Count(InodeId locked, int64_t step) {
  Store::Shard& shard = store_.ShardOf(locked);
  proto::Counter count;
  count.set_value(shard.inodes + step);
  Put(Key(Table::kInodeCounts, locked.value() % Store::kShards), count);
  OnCommit([this, &shard, step] {
    shard.inodes += step;
    store_.inode_count_ += step;
  });
}

void Transaction::CountNewInodes(const Inode& locked, int64_t count) { Count(locked.id_, count); }

void Transaction::WriteInodes() {
  bool counted = false;
  for (const Inode& inode : inodes_) {
    if (inode.deleted_) {
      Delete(Key(Table::kInodes, inode.id_));
    } else if (inode.after_ != nullptr) {
      Put(Key(Table::kInodes, inode.id_), *inode.after_);
    }
    if (inode.is_new() == inode.deleted_) continue;
    CHECK(!std::exchange(counted, true)) << "a transaction makes or deletes one inode at most";
    Count(inode.id_, inode.deleted_ ? -1 : 1);
  }
}

absl::Status Transaction::Commit() {
  CHECK(!missed_);
  WriteInodes();
  if (!batch_.empty()) RETURN_IF_ERROR(store_.Append(batch_));
  for (const Inode& inode : inodes_) {
    if (inode.deleted_) {
      store_.ShardOf(inode.id_).cache.erase(inode.id_);
    } else if (inode.after_ != nullptr) {
      store_.Cache(inode.id_, inode.after_);
      if (!inode.is_new() && ChangesPaths(*inode.before_, *inode.after_)) ++store_.tree_version_;
    }
  }
  for (const auto& update : updates_) update();
  if (!held_.empty() && held_.back() == Store::kBlobLock) {
    store_.locks_[Store::kBlobLock].unlock();
    held_.pop_back();
  }
  return absl::OkStatus();
}

}  // namespace millrace::metad
