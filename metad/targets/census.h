// Counts the blobs that are degraded or lost, because targets are down or copies are bad.
//
// With every target up there is nothing to count but the reported copies. When the set of targets
// that are down changes, the blobs are gone through once, in bounded steps. From then on, commits,
// moves and releases keep the counts current.
#pragma once

#include <cstdint>
#include <map>
#include <set>

#include "metad/store/transaction.h"
#include "metad/targets/redundancy.h"

namespace millrace::metad {

struct BlobCounts {
  uint64_t total = 0;
  uint64_t degraded = 0;  // Not counting the lost.
  uint64_t lost = 0;
  uint64_t bad_copies = 0;
  bool complete = true;  // Otherwise these are lower bounds.
};

// Thread-safe: its state is guarded by the blob lock.
class Census {
 public:
  struct BadBlob {
    proto::BlobRecord record;
    BadCopies copies;
  };

  explicit Census(Store& store) : store_(store) {}

  absl::Status Load();

  void NoteCommitted(Transaction& transaction, const proto::BlobRecord& blob);
  void NoteReleased(Transaction& transaction, const proto::BlobRecord& blob);

  // Bad copies that the move has dropped or rewritten are forgotten.
  void NoteMoved(Transaction& transaction, const proto::BlobRecord& from,
                 const proto::BlobRecord& to, const BadCopies& rewritten);

  // Gives whether it is news. It ignores a copy that should not exist: the reader may have raced
  // with the blob's release or move.
  absl::StatusOr<bool> NoteBadCopy(Transaction& transaction, BlobId blob, uint32_t chunk,
                                   TargetId target);

  // Counts for some tens of milliseconds at most. It leaves `total` at 0.
  absl::StatusOr<BlobCounts> Count(const Absences& absences);

  // Takes a count that is unfinished one step further. Returns whether it is still unfinished.
  absl::StatusOr<bool> Continue();

  // Without these targets, and without the copies that are known to be bad.
  bool CanRead(Transaction& transaction, const proto::BlobRecord& blob,
               const TargetSet& absent) const;

  const std::map<BlobId, BadBlob>& bad_blobs(Transaction& transaction) const {
    transaction.LockBlobs();
    return bad_;
  }

 private:
  void Recount(Transaction& transaction, const proto::BlobRecord& blob, int step);
  void Tally(const proto::BlobRecord& blob, const BadCopies& bad, int step,
             BlobCounts& counts) const;
  absl::Status Step();
  void Classify(BlobId id);

  Store& store_;
  Absences absences_;
  uint64_t counted_below_ = UINT64_MAX;  // counts_ covers the blobs with lower ids.
  BlobCounts counts_;                    // As if no copy were bad.
  std::map<BlobId, BadBlob> bad_;
  std::set<BlobId> hopeless_;  // Those of bad_ that cannot be mended.
  uint64_t bad_copies_ = 0;
  uint64_t reports_ = 0;
};

}  // namespace millrace::metad
