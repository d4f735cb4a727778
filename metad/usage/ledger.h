// The usage of every tree.
//
// Writing each change into every account above it would make all calls wait for the root's. So a
// call's batch only adds its charges to a *sheet*, which is a small record that no other call is
// using at the time. `Post` later moves whole sheets into the accounts. A tree's usage is thus its
// account's total, plus the sheets' charges on the accounts that are in the tree now. That sum is
// kept in memory, so that it is known at once and limits are exact.
//
// When an account moves, its stored total is charged to the new parent and taken off the old one.
// Charges that are still on sheets follow it by themselves.
#pragma once

#include <cstdint>
#include <deque>
#include <initializer_list>
#include <mutex>
#include <optional>
#include <vector>

#include "metad/store/store.h"
#include "metad/usage/accounts.h"

namespace millrace::metad {

// Thread-safe. Changes go through a Reservation.
class Ledger {
 public:
  struct Balance {
    Terms terms;
    Usage used;

    // What does not grow always has room, even beyond its limit.
    bool HasRoomFor(const Usage& growth) const;
  };

  explicit Ledger(Store& store) : store_(store), accounts_(store.latest()) {}

  // Counts everything anew if the store's usage was not kept. Call it before any inode is read.
  absl::Status Load();

  // Posts some sheets, and returns whether many are left.
  absl::StatusOr<bool> Post();

  absl::StatusOr<Usage> UsageOf(InodeId account);

  // The trees with limits that hold `account`, innermost first, but for any that hold one of
  // `unless_holding`.
  absl::StatusOr<std::vector<Balance>> LimitsOn(InodeId account,
                                                std::initializer_list<InodeId> unless_holding = {});

  // EDQUOT, naming the tree and its limit, unless it has room.
  absl::Status CheckRoom(const Balance& tree, const Usage& growth) const;

 private:
  friend class Reservation;

  struct Sheet {
    uint64_t serial = 0;
    Charges charges;
  };

  absl::Status ReadSheets();
  absl::StatusOr<bool> PostBatch();
  absl::Status Write(const std::vector<Sheet>& sheets);
  // These two need mutex_. Without a result, the call is to begin a new sheet.
  std::optional<Sheet> TakeSheet(InodeId account);
  void Shelve(Sheet sheet);

  Store& store_;

  // Held from before a batch that rewrites accounts is made until it is written. It is enough for
  // reading an account's terms, its link and its stored total, and keeps it from being trimmed.
  std::mutex rewrite_mutex_;

  std::mutex mutex_;  // Guards all below. It is never held while writing.
  Accounts accounts_;
  std::vector<Sheet> open_sheets_;  // A sheet that a call is using is in neither.
  std::deque<Sheet> full_sheets_;
  uint64_t last_serial_ = 0;
};

}  // namespace millrace::metad
