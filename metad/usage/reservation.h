// What one transaction does to usage. It is worked out from the inodes as they were and as they
// will be, so no call has to know of it. Every transaction that changes inodes needs one.
#pragma once

#include <mutex>
#include <optional>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "metad/store/transaction.h"
#include "metad/usage/ledger.h"

namespace millrace::metad {

// Belongs to the transaction's thread. It must live until the commit.
class Reservation {
 public:
  explicit Reservation(Ledger& ledger) : ledger_(ledger) {}
  Reservation(const Reservation&) = delete;
  Reservation& operator=(const Reservation&) = delete;
  ~Reservation();  // Takes everything back, unless the transaction has committed.

  // For a new inode whose record the caller puts itself. A directory comes before its entries.
  void NoteMade(const proto::InodeRecord& inode);

  // Counts the changes, and adds their records to the batch. Call it once, last before the commit.
  // EDQUOT if a tree would grow beyond a limit.
  absl::Status Make(Transaction& transaction);

 private:
  struct Entry {
    Charge charge;
    bool is_exempt = false;
    Account* account = nullptr;  // Set, and pinned, once the charge is counted.
  };

  struct Opening {
    InodeId id;
    Terms terms;
    Account* account = nullptr;  // Set, and pinned, once it is open.
  };

  struct Amendment {
    InodeId id;
    InodeId former_id;  // The account that the directory had.
    Terms terms;
    Account* account = nullptr;  // Set once it is made, with the next two.
    Account* former_above = nullptr;
    Terms former_terms;
  };

  // A tree with limits, as it was, and the account that it ends up with.
  struct Watch {
    const Account* account = nullptr;
    Usage before;
  };

  void Note(const Inode& inode);
  void Enter(const Charge& charge, bool is_exempt = false);
  void WriteRecords(Transaction& transaction);

  // These need the ledger's mutex_.
  absl::Status Apply();
  absl::Status Count(bool exempt_ones);
  absl::Status WatchAbove(InodeId account);
  absl::Status WatchGrowth();
  absl::Status Amend(Amendment& amendment);
  void Undo();
  void Release();

  Ledger& ledger_;
  absl::InlinedVector<Entry, 2> entries_;
  std::vector<Opening> openings_;
  std::vector<Amendment> amendments_;
  InodeId closing_;  // A transaction deletes one inode at most.
  Account* closed_ = nullptr;
  absl::flat_hash_map<InodeId, Watch> watched_;  // By directory.

  std::unique_lock<std::mutex> rewriting_;
  bool is_pending_ = false;
  std::optional<Ledger::Sheet> sheet_;  // As it was taken.
  Ledger::Sheet next_sheet_;
};

}  // namespace millrace::metad
