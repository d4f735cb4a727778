// The accounts that are in memory, each linked to the one above it.
#pragma once

#include <cstddef>

#include "absl/container/node_hash_map.h"
#include "metad/store/view.h"
#include "metad/usage/charges.h"

namespace millrace::metad {

struct Account {
  InodeId id;
  Terms terms;
  Account* above = nullptr;
  Usage stored;  // Of its whole tree, as its record has it.
  Usage live;    // The same, with all the charges that have yet to reach the record.
  uint32_t pins = 0;
  bool is_closed = false;  // It has no record.
  bool is_needed = false;  // Only while trimming.
};

// These take null for no account.
bool LiesUnder(const Account* account, const Account* top);
void AddUpwards(Account* account, const Usage& usage);

// Takes its live total along. It leaves the account on its own rather than make a loop, which only
// damaged records can ask for.
void MoveUnder(Account& account, Account* above);

// An account that is not in memory has the same live total as its record. Not thread-safe.
class Accounts {
 public:
  static constexpr size_t kMaxIdle = 1 << 15;

  explicit Accounts(const View& view) : view_(view) {}

  // Null if there is none. The result lives until the next Trim or Clear, and longer if pinned.
  absl::StatusOr<Account*> Find(InodeId id);

  // For a new directory.
  absl::StatusOr<Account*> Open(InodeId id, const Terms& terms);

  // If there are too many, forgets those that can be read again.
  void Trim();
  void Clear() { accounts_.clear(); }

 private:
  const View& view_;
  absl::node_hash_map<InodeId, Account> accounts_;
  size_t kept_ = 0;  // By the last trim.
};

}  // namespace millrace::metad
