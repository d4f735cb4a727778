// The targets that metad knows: who they are, whether they are up, and how full.
#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <mutex>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "common/clock.h"
#include "metad/awake_clock.h"
#include "metad/store/store.h"
#include "metad/targets/placement.h"
#include "metad/targets/redundancy.h"
#include "metad/targets/target.h"
#include "proto/calls.pb.h"
#include "proto/cluster.pb.h"

namespace millrace::metad {

// Thread-safe.
class TargetTable {
 public:
  static constexpr absl::Duration kOverdue = absl::Seconds(5);

  // So many errors and bad chunks in an hour make a drive count as failing.
  static constexpr size_t kFailingErrors = 32;

  TargetTable(Store& store, const Clock& wall, const AwakeClock& clock,
              absl::Duration repair_delay);

  // Known targets count as up until their heartbeat is overdue.
  absl::Status Load();

  // These three are in heartbeats.cc.
  //
  // Gives the target's id. EAGAIN if a new target could not be stored. Other errors are refusals.
  absl::StatusOr<TargetId> Hear(const proto::Heartbeat& heartbeat);

  // Adds what the target must know of its own standing.
  void Instruct(TargetId id, proto::HeartbeatReply& reply);
  void NoteErrors(TargetId id, size_t count);

  // Acts on silences and on pauses that have run out.
  void KeepTime();

  // Changes the records of the targets for which `edit` returns true.
  absl::Status Edit(absl::FunctionRef<bool(Target&)> edit);

  // Placements for `count` blobs, which have no ids yet. Fails as `Allocate` does, but never with
  // EINPROGRESS.
  absl::StatusOr<std::vector<proto::BlobRecord>> Place(const proto::Allocate& request,
                                                       uint32_t count);

  // ENXIO if so many of a new blob's targets have been removed since it was placed that it is lost.
  absl::Status CheckCommit(const proto::BlobRecord& blob);
  // Whether a blob that needs repair has been committed since the last call.
  bool TakeLateCommits() { return late_commits_.exchange(false); }

  size_t active_count() const;
  Absences FindAbsences() const;
  bool ClientsAreBusy() const;
  // Whether this store may be older than the targets' data, and no administrator has accepted that.
  bool IsBehind() const;
  absl::Status CheckNotBehind() const;  // For whoever asks to have blobs moved.
  std::vector<Target> All() const;

  // False for a target that knows of a later state than this store's: we are an old backup, and
  // what we take for garbage may be somebody's data.
  bool MayDeleteOn(TargetId id) const;

  // Returns the version of the list. If it is not `known_version`, the list is added to `targets`.
  uint64_t Describe(uint64_t known_version,
                    google::protobuf::RepeatedPtrField<proto::TargetInfo>& targets) const;

 private:
  // All of these need mutex_.
  absl::StatusOr<TargetId> Identify(const proto::Heartbeat& heartbeat) const;
  void Refresh(Target& target);
  absl::Status Update(TargetId id, const proto::Heartbeat& heartbeat);

  Store& store_;
  const Clock& wall_;
  const AwakeClock& clock_;
  const absl::Duration repair_delay_;
  std::atomic<bool> late_commits_ = false;
  mutable std::mutex mutex_;
  std::map<TargetId, Target> targets_;  // Guarded by mutex_. None is ever removed.
  uint64_t version_;                    // Guarded by mutex_.
  Placement placement_;                 // Guarded by mutex_.
};

}  // namespace millrace::metad
