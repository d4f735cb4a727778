// The objects that hold offloaded blobs, from the swap until they have been deleted.
//
// An object has no count that must be kept right. Whatever takes a blob out of it marks it for a
// *recount*, which looks at the records of its members. If none of them points at it any longer,
// the same batch drops its record and queues its deletion, which some target carries out.
#pragma once

#include <cstdint>
#include <map>
#include <optional>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "common/clock.h"
#include "common/trust/signer.h"
#include "metad/targets/blob_table.h"
#include "metad/tiers/tier_table.h"

namespace millrace::metad {

// Not thread-safe.
class ObjectTable {
 public:
  // By then a request that was given up on has landed, if it ever does.
  static constexpr absl::Duration kSecondDeletion = absl::Hours(1);

  // Without a signer, places have no tags.
  ObjectTable(Store& store, const Clock& wall, BlobTable& blobs, TierTable& tiers,
              const Signer* signer)
      : store_(store), wall_(wall), blobs_(blobs), tiers_(tiers), signer_(signer) {}

  absl::Status Load();

  // Swaps the records of the members for which `takes` returns true, and gives their number. The
  // object must be in its tier, and its index well formed.
  using Takes = absl::FunctionRef<absl::StatusOr<bool>(const proto::StoredBlob&)>;
  absl::StatusOr<uint64_t> Admit(Transaction& transaction, const proto::ObjectIndex& index,
                                 Takes takes);

  // Queues the deletion of an object that no blob has ever pointed at.
  void Abandon(Transaction& transaction, uint64_t tier, uint64_t object);
  // Drops those deletions.
  absl::Status ForgetAbandoned();
  bool IsBeingDeleted(uint64_t object) const { return due_.contains(object); }

  // Each does a bounded piece of work. The first returns whether there is more.
  absl::StatusOr<bool> Recount();
  absl::Status FindDue(const TargetSet& workers);

  // Takes the results of a target's deletions, and gives it more.
  absl::Status Exchange(TargetId target, const proto::TierReport& report,
                        proto::TierOrders& orders);
  bool has_due() const { return !due_.empty(); }

 private:
  struct Due {
    proto::ObjectDeletion deletion;
    uint32_t worker = 0;
  };

  uint64_t NowSeconds() const;
  absl::Status RecountOne(uint64_t object);
  void Queue(Transaction& transaction, const proto::ObjectDeletion& deletion);
  void Unqueue(Transaction& transaction, const proto::ObjectDeletion& deletion);
  void CountDead(const proto::ObjectDeletion& deletion, int step);
  absl::Status EndDeletion(TargetId worker, const proto::TierReport::Result& result);

  Store& store_;
  const Clock& wall_;
  BlobTable& blobs_;
  TierTable& tiers_;
  const Signer* const signer_;

  std::optional<uint64_t> departures_;      // As of the start of the last pass of recounts.
  std::optional<uint64_t> recount_cursor_;  // During one.
  std::map<uint64_t, Due> due_;             // By object. A window on the queue.
  uint64_t next_due_ = 0;                   // No deletion outside the window is due before this.
};

}  // namespace millrace::metad
