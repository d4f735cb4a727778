// Protects the chunks from a metad that has gone back in time, as after a restore from a backup.
//
// Such a metad takes newer blobs for orphans. Its journal position gives it away, but only until it
// has caught up again, so the verdict is stored, and stands until a person lifts it.
#pragma once

#include <cstdint>
#include <mutex>

#include "absl/status/status.h"
#include "stored/complaints.h"
#include "stored/store/records.h"
#include "stored/store/store.h"

namespace millrace::stored {

// Thread-safe.
class JournalGuard {
 public:
  JournalGuard(Store& store, Complaints& complaints);

  Membership membership() const;
  void SetTarget(TargetId target);

  // Notes the position in an answer. `before` is the membership from before the question was
  // asked, since the answers to concurrent calls may overtake each other.
  void Observe(const Membership& before, uint64_t journal_position);

  // Takes the position in place of Observe, even if it is lower: an administrator has said so.
  void Trust(uint64_t journal_position);
  // Whether what is durable would not be taken for later than `journal_position`.
  bool HasSavedTrustIn(uint64_t journal_position) const;

  // Makes all of that durable.
  absl::Status Save();

  // Saves, and gives EPERM if metad has gone back.
  absl::Status CheckMayDelete();
  // Deletes only after that.
  absl::Status Delete(std::span<const DeleteOrder> orders);

 private:
  void Complain();

  Store& store_;
  Complaints& complaints_;

  std::mutex save_mutex_;
  Membership saved_;  // Changed under both mutexes.

  mutable std::mutex mutex_;
  Membership membership_;  // Guarded by mutex_.
};

}  // namespace millrace::stored
