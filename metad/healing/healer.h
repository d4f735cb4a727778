// Finds the blobs that need a move, hands the moves to targets, and ends them.
//
// It works in *rounds*. A round begins with a survey of all blobs, which counts what each urgency
// has. It then goes through the blobs once for each urgency that has any, and begins their moves as
// the targets are ready for more. A round that has moved something is followed by another, so the
// last one finds nothing. Any change in which targets are up, dead or leaving starts over. Copies
// that are reported bad need no round.
//
// Only the moves themselves are stored. Memory does not grow with the number of blobs.
#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "metad/awake_clock.h"
#include "metad/healing/planner.h"
#include "metad/targets/blob_table.h"
#include "proto/cluster.pb.h"

namespace millrace::metad {

// Thread-safe. Its lock comes before a transaction's.
class Healer {
 public:
  Healer(Store& store, const AwakeClock& clock, TargetTable& targets, BlobTable& blobs)
      : store_(store), clock_(clock), targets_(targets), blobs_(blobs) {}

  // Does a bounded piece of work, and returns how soon to call it again.
  absl::StatusOr<absl::Duration> Step();

  // Takes a target's results and bad copies, and gives it its moves. They may not be durable yet.
  absl::Status Exchange(TargetId target, const proto::Heartbeat& heartbeat,
                        proto::HeartbeatReply& reply);

  // There is new work, or what was stuck may no longer be.
  void Wake();

  proto::ClusterStatus::Work Report();

 private:
  using Urgency = Planner::Urgency;

  struct Tally {
    uint64_t blobs = 0;
    uint64_t bytes = 0;
  };

  struct Stuck {
    void AddOne(std::string_view why) {
      ++blobs;
      because = why;
    }

    uint64_t blobs = 0;
    std::string because;
  };

  struct Round {
    bool rebalances = false;
    TargetSet emptied;  // Draining, promised nothing at the start, and named by no blob so far.
    Planner::Loads loads;
    std::map<Urgency, Tally> left;
    std::optional<Urgency> working_on;  // Nothing during the survey.
    uint64_t cursor = 0;
    bool is_planned = false;  // It only waits for its moves.
    bool progressed = false;
    Stuck stuck;
  };

  struct Retry {
    absl::Duration at;
    int failures = 0;
    std::string because;
  };

  // All of these need mutex_.

  // healer.cc: single moves.
  absl::Status End(TargetId worker, const proto::MoveResult& result, const Absences& absences);
  void NoteEnded(const Move& move, const absl::Status& outcome);
  absl::Status CallOffHopeless(const Planner::Situation& now);
  absl::Status MendBadCopies(Planner& planner);
  void Begin(Transaction& transaction, Planner& planner, const proto::StoredBlob& blob, Move move,
             std::optional<Urgency> urgency);
  absl::Status TendLeavers(std::span<const Target> targets);

  // rounds.cc
  bool WantsRebalancing(const Planner& planner, std::span<const Target> targets);
  void StartRound(const Planner& planner, std::span<const Target> targets);
  absl::Status ContinueRound(Planner& planner);
  void Survey(const Planner& planner, const proto::BlobRecord& blob);
  void PlanFor(Transaction& transaction, Planner& planner, const proto::StoredBlob& blob);
  absl::Status PlanConversion(Transaction& transaction, Planner& planner, BlobId id,
                              std::string_view value);
  void NextUrgency(const Planner& planner);
  absl::Status EndRound();

  Store& store_;
  const AwakeClock& clock_;
  TargetTable& targets_;
  BlobTable& blobs_;

  std::mutex mutex_;  // Guards all below.
  std::optional<Planner::Situation> situation_;
  Round round_;
  bool in_round_ = false;
  bool woken_ = false;
  uint64_t conversion_requests_ = 0;  // As of the start of the last round.
  absl::Duration next_round_ = absl::InfiniteDuration();
  absl::Duration rest_;
  absl::Duration uneven_since_ = absl::InfiniteDuration();
  absl::Duration next_balance_;  // Unevenness alone starts no round before then.
  bool balance_due_ = false;
  TargetSet emptied_;  // They are drained once their delete orders are done.
  Stuck stuck_;        // As of the last round.
  absl::flat_hash_map<BlobId, Urgency> begun_;  // By this round.
  std::map<BlobId, Retry> retries_;             // Of blobs with bad copies.
  uint64_t bytes_done_ = 0;
  absl::Duration busy_since_;
  bool busy_ = false;
};

}  // namespace millrace::metad
