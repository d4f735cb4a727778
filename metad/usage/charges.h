// What an inode counts for, and where. It follows from the inode's record alone.
//
// Each directory has an *account*, which is known by the directory's entries id. A restore thus
// exchanges two whole trees' usage by changing the terms of two accounts.
#pragma once

#include <cstdint>

#include "absl/container/inlined_vector.h"
#include "common/ids.h"
#include "proto/metad_store.pb.h"

namespace millrace::metad {

// An amount, or a change to one. The sums wrap around, so that no damaged record can overflow them.
struct Usage {
  int64_t bytes = 0;
  int64_t files = 0;

  bool operator==(const Usage&) const = default;
  Usage operator-() const { return {Signed(-Unsigned(bytes)), Signed(-Unsigned(files))}; }
  Usage operator+(const Usage& other) const {
    return {Signed(Unsigned(bytes) + Unsigned(other.bytes)),
            Signed(Unsigned(files) + Unsigned(other.files))};
  }
  Usage& operator+=(const Usage& other) { return *this = *this + other; }

 private:
  static uint64_t Unsigned(int64_t number) { return static_cast<uint64_t>(number); }
  static int64_t Signed(uint64_t number) { return static_cast<int64_t>(number); }
};

struct Charge {
  InodeId account;  // 0 if the inode counts nowhere.
  Usage usage;

  bool operator==(const Charge&) const = default;
};
using Charges = absl::InlinedVector<Charge, 4>;

// Leaves one for each account, and none that is zero.
void Coalesce(Charges& charges);

// An inode with names counts once, in the directory of its only name or else in its first home.
Charge ChargeOf(const proto::InodeRecord& inode);

// The account that an inode counts in or, if it has no name, that of its home.
InodeId HomeAccount(const proto::InodeRecord& inode);

// All of an account but its totals.
struct Terms {
  InodeId directory;
  InodeId parent;  // An account. 0 for the root, and for a directory without a name.
  uint64_t limit_bytes = 0;
  uint64_t limit_files = 0;

  bool operator==(const Terms&) const = default;
  bool is_limited() const { return limit_bytes != 0 || limit_files != 0; }
};

Terms TermsOf(const proto::InodeRecord& directory);

proto::AccountRecord RecordOf(const Terms& terms, const Usage& total);

}  // namespace millrace::metad
