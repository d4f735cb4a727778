// Gathers the blobs that are to be offloaded into objects, has targets upload those, and swaps.
//
// A *wish* says that a blob is to go to a tier. An *upload* is recorded before any target hears of
// it, and never changes: its object has a new id, and the same bytes whoever writes it, however
// often. It ends in one batch. That swaps the records of the blobs that are still wished for, or
// else queues the object's deletion. A blob's bytes never change, so it may be moved meanwhile.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/status/statusor.h"
#include "metad/tiers/object_table.h"

namespace millrace::metad {

// Not thread-safe.
class Offloader {
 public:
  // An object that is not full waits until no wish has come for so long.
  static constexpr absl::Duration kQuiet = absl::Milliseconds(250);

  Offloader(Store& store, const AwakeClock& clock, TierTable& tiers, ObjectTable& objects)
      : store_(store), clock_(clock), tiers_(tiers), objects_(objects) {}

  absl::Status Load();

  // The serials of the policies that are in force. The wishes of any other are void.
  absl::flat_hash_set<uint64_t>& policies() { return policies_; }

  // The result has no tier if there is no wish.
  absl::StatusOr<proto::OffloadWish> WishFor(BlobId blob) const;
  // One without a tier ends the wish. A transaction may change each blob's once.
  absl::Status SetWish(Transaction& transaction, BlobId blob, const proto::OffloadWish& wish);
  // Tries again at once whatever has failed.
  void Wake();

  // Does a bounded piece of work, and returns whether there is more. While more wishes are
  // `expected`, objects wait longer to be filled.
  absl::StatusOr<bool> Step(const TargetSet& workers, bool expected);

  // Takes the results of a target's uploads, and gives it those that it has yet to do.
  absl::Status Exchange(TargetId target, const proto::TierReport& report,
                        proto::TierOrders& orders);

  // Ends uploads, and deletes their objects. Their blobs are tried again.
  absl::Status CallOff(absl::FunctionRef<bool(const proto::UploadRecord&)> which);
  // Ends uploads without deleting their objects: that of `object`, or else all.
  absl::Status Forget(std::optional<uint64_t> object = std::nullopt);

  bool is_busy() const { return !uploads_.empty() || !batches_.empty(); }
  bool UploadsTo(uint64_t tier) const;
  // Why the blob could not be read for its last upload, or nothing.
  std::string ObstacleTo(BlobId blob) const;

 private:
  struct Batch {
    std::vector<BlobId> blobs;
    uint64_t bytes = 0;
    absl::Duration since;
  };
  struct Obstacle {
    absl::Duration until;
    int failures = 0;
    std::string because;
  };

  uint32_t FreeWorker(const TargetSet& workers) const;  // 0 if all have enough to do.
  absl::Status ContinuePass(const TargetSet& workers);
  absl::Status Consider(BlobId id, const TargetSet& workers);
  absl::Status Begin(uint64_t tier, const Batch& batch, uint32_t worker);
  absl::Status End(TargetId worker, const proto::TierReport::Result& result);
  absl::StatusOr<uint64_t> Swap(Transaction& transaction, const proto::UploadOrder& order);
  void NoteFailed(const proto::UploadOrder& order, const proto::TierReport::Result& result);
  void Drop(Transaction& transaction, const proto::UploadOrder& order);

  Store& store_;
  const AwakeClock& clock_;
  TierTable& tiers_;
  ObjectTable& objects_;

  std::map<uint64_t, proto::UploadRecord> uploads_;  // By object.
  std::map<uint64_t, Batch> batches_;                // By tier. They are being filled.
  absl::flat_hash_set<BlobId> claimed_;              // By either.
  absl::flat_hash_map<BlobId, Obstacle> obstacles_;
  absl::flat_hash_set<uint64_t> policies_;
  uint32_t last_worker_ = 0;

  std::optional<uint64_t> cursor_;  // During a pass through the wishes.
  absl::Duration next_pass_;
  absl::Duration wished_at_ = -absl::InfiniteDuration();
};

}  // namespace millrace::metad
