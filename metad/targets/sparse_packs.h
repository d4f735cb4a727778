// The packs that are worth rewriting, and whose turn it is to rewrite each.
//
// Which packs are sparse is stored. A pack is offered only once it has been left alone for a
// moment, because one whose files are being deleted one by one will soon need no rewriting.
#pragma once

#include <mutex>
#include <set>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "common/clock.h"
#include "metad/store/transaction.h"

namespace millrace::metad {

// Whether less than half of a pack is alive, and rewriting that would free it from the targets.
inline bool IsSparsePack(const proto::StoredBlob& blob) {
  return blob.holds() == 0 && blob.live_bytes() > 0 &&
         2 * blob.live_bytes() < blob.packed_bytes() && !blob.record().has_tier();
}

// Thread-safe.
class SparsePacks {
 public:
  static constexpr absl::Duration kQuietPeriod = absl::Seconds(2);
  static constexpr absl::Duration kLoanPeriod = absl::Seconds(60);

  explicit SparsePacks(const Clock& clock) : clock_(clock) {}

  absl::Status Load(const View& view);

  void NoteChanged(Transaction& transaction, BlobId blob, bool was_sparse, bool is_sparse);

  bool HasOneFor(ClientId client) const;

  // A pack that nobody else is given for a while, or 0.
  BlobId Lend(ClientId client);

  // The borrower was given only some of the pack's files, and gets it again when it next asks.
  void Continue(ClientId client, BlobId blob);

  // The borrower may rewrite none of the pack's files, so another should soon have a turn.
  void Return(BlobId blob);

 private:
  struct Pack {
    absl::Time offered_from;
    ClientId continued_by;
  };

  // Both need mutex_.
  void OfferFrom(BlobId blob, absl::Time time);
  void Forget(BlobId blob);

  const Clock& clock_;
  mutable std::mutex mutex_;
  absl::flat_hash_map<BlobId, Pack> packs_;          // Guarded by mutex_.
  std::set<std::pair<absl::Time, BlobId>> offers_;   // Guarded by mutex_.
  absl::flat_hash_map<ClientId, BlobId> continued_;  // Guarded by mutex_.
};

}  // namespace millrace::metad
