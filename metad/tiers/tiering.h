// All that metad does about tiers.
//
//   tier_table    the tiers, with their credentials, which only targets are ever told
//   offloader     wishes, uploads and the swap
//   object_table  objects, their recounts and their deletion
//   policies      idle times and reads
//
// A recall is none of these, but a conversion to the blob's home layout, which the healer carries
// out. While the store may be older than the data, nothing is uploaded, swapped or deleted.
#pragma once

#include <mutex>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "metad/tiers/policies.h"
#include "proto/admin.pb.h"
#include "proto/cluster.pb.h"

namespace millrace::metad {

// Thread-safe. Its lock comes before a transaction's.
class Tiering {
 public:
  Tiering(Store& store, const Clock& wall, const AwakeClock& clock, TargetTable& targets,
          BlobTable& blobs, const Signer* signer)
      : store_(store),
        targets_(targets),
        blobs_(blobs),
        tiers_(store, clock),
        objects_(store, wall, blobs, tiers_, signer),
        offloader_(store, clock, tiers_, objects_),
        policies_(store, wall, clock, blobs, offloader_) {}

  absl::Status Load();

  // Does a bounded piece of work, and returns how soon to call it again.
  absl::StatusOr<absl::Duration> Step();

  // Takes a target's report, and gives it its orders. They may not be durable yet.
  absl::Status Exchange(TargetId target, const proto::Heartbeat& heartbeat,
                        proto::HeartbeatReply& reply);

  void Report(bool with_policies, proto::ClusterStatus& status);

  // requests.cc
  absl::Status Administer(const proto::TierRequest& request, proto::AdminReply& reply);

  // For an old store that is about to be accepted. What it takes for unfinished or called off may
  // have succeeded, and be the only copy of some blobs. Those objects are never to be deleted.
  absl::Status ForgetUploads();

 private:
  // All of these need mutex_.
  TargetSet Workers() const;
  void NoteContacts(const proto::TierReport& report);
  void FindDeparted(const proto::TierReport& report, proto::TierOrders& orders) const;

  // requests.cc
  absl::Status Add(const proto::TierRequest& request);
  absl::Status Remove(uint64_t id, proto::AdminReply& reply);
  absl::Status Order(const proto::TierRequest::Move& request);
  absl::Status Direct(Transaction& transaction, proto::StoredBlob& blob, uint64_t tier);
  absl::Status CountLeft(const proto::TierRequest::Move& request, proto::TierReply& reply);
  absl::Status Adopt(const proto::TierRequest::Adopt& request, proto::TierReply& reply);

  Store& store_;
  TargetTable& targets_;
  BlobTable& blobs_;

  std::mutex mutex_;  // Guards all below.
  TierTable tiers_;
  ObjectTable objects_;
  Offloader offloader_;
  Policies policies_;
  TargetSet unable_;  // Their program is too old to know of tiers.
};

}  // namespace millrace::metad
