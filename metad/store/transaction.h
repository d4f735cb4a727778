// One atomic change to the store, or one consistent read of a few inodes.
//
// Reading an inode locks it until the transaction ends. Locks have one order: the tree lock, the
// inodes by id (modulo the number of shards), the blob lock. As a call learns which inodes it needs
// only as it goes, it may ask for one out of turn. If that one is busy, the request fails and
// `Retry` starts over, this time with all the locks taken beforehand and in order.
#pragma once

#include <functional>
#include <list>
#include <memory>
#include <string>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "metad/store/store.h"

namespace millrace::metad {

// A locked inode, as it was and as the transaction will leave it.
class Inode {
 public:
  InodeId id() const { return id_; }
  const proto::InodeRecord& record() const { return after_ ? *after_ : *before_; }
  const proto::Attr& attr() const { return record().attr(); }

  bool is_new() const { return before_ == nullptr; }
  const proto::InodeRecord& before() const { return *before_; }

  // For a change that clients can see. The version goes up once, however often this is called.
  proto::Attr& Change();
  bool changed() const { return changed_; }

  // For a change that they cannot.
  proto::InodeRecord& Amend();

  void Delete() { deleted_ = true; }
  bool is_deleted() const { return deleted_; }

 private:
  friend class Transaction;

  InodeId id_;
  std::shared_ptr<const proto::InodeRecord> before_;
  std::shared_ptr<proto::InodeRecord> after_;
  bool changed_ = false;
  bool deleted_ = false;
};

// Belongs to one thread.
class Transaction {
 public:
  explicit Transaction(Store& store) : store_(store) {}
  Transaction(const Transaction&) = delete;
  Transaction& operator=(const Transaction&) = delete;
  ~Transaction() { Unlock(); }

  const Store& store() const { return store_; }

  // Shows none of this transaction's writes until it has committed.
  const View& view() const { return store_.latest(); }

  // The results live as long as the transaction. ESTALE if the inode does not exist.
  absl::StatusOr<Inode*> Read(InodeId id);
  absl::StatusOr<Inode*> ReadEvenIfFreed(InodeId id);  // Finds one that is partly freed, too.
  absl::StatusOr<Inode*> NewInode();
  const std::list<Inode>& inodes() const { return inodes_; }

  // For making many inodes, whose records the caller puts itself. They need no locks, as nothing
  // leads to them before the commit. Count them once, with any inode that is locked.
  absl::StatusOr<InodeId> NewId() { return store_.NewInodeId(); }
  void CountNewInodes(const Inode& locked, int64_t count);

  // Keeps every directory under its parent.
  absl::Status LockTree() { return Lock(Store::kTreeLock); }

  // Guards blob records, references, allocations and delete orders.
  void LockBlobs();

  // If the attempt failed for want of a lock, forgets it and returns true: make it again.
  bool Retry();

  void Put(std::string key, std::string value);
  void Put(std::string key, const google::protobuf::MessageLite& record);
  void Delete(std::string key);
  const Batch& batch() const { return batch_; }  // Without the inodes.
  bool has_writes() const;

  // `update` brings memory into line with the batch. It runs once that is written, under the locks.
  void OnCommit(std::function<void()> update) { updates_.push_back(std::move(update)); }

  // Call it once at most. The inodes stay locked.
  absl::Status Commit();

 private:
  absl::Status Lock(uint32_t lock);
  void Unlock();
  Inode* FindRead(InodeId id);
  void Count(InodeId locked, int64_t step);
  void WriteInodes();

  Store& store_;
  absl::InlinedVector<uint32_t, 8> held_;  // In order.
  std::optional<uint32_t> missed_;
  std::list<Inode> inodes_;
  absl::flat_hash_map<InodeId, Inode*> index_;  // Of the first inodes, once there are many.
  Batch batch_;
  std::vector<std::function<void()>> updates_;
};

}  // namespace millrace::metad
