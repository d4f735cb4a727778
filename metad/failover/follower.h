// What a metad does while it does not lead: it applies the journal to its replica, and stands for
// election when it has all of it and the leader has gone.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "common/clock.h"
#include "metad/failover/leadership.h"
#include "metad/failover/replica.h"
#include "metad/failover/shared_log.h"

namespace millrace::metad {

// Not thread-safe.
class Follower {
 public:
  struct Progress {
    bool is_behind = false;  // Take the next step at once.
    bool is_far_behind = false;
    bool needs_checkpoint = false;  // The journal no longer leads on from the replica.
    std::optional<Mandate> mandate = {};
  };

  // The first three must outlive this. An empty etcd is seeded unasked only if no other metad is
  // known to have files.
  Follower(SharedLog& log, Replica& replica, const Clock& clock, std::string name,
           std::function<bool()> has_peer_with_files);

  // An error says what keeps this metad from following. Later steps may get past it.
  absl::StatusOr<Progress> Step(bool may_lead = true);

  // As of the last step. Its format is 0 if there is none.
  const proto::JournalHead& head() const { return head_; }

  // Makes the replica the source of a new journal, which a later step writes unless the head has
  // changed by then. EBUSY under a leader.
  absl::Status Reseed(uint64_t generation);

 private:
  absl::Status ReadHead();
  bool IsVacant() const;
  bool IsToSeed(const proto::JournalMark& mark) const;
  absl::Status CheckNotAhead(const proto::JournalMark& mark) const;
  absl::StatusOr<Progress> CatchUp();
  absl::Status Take(const proto::JournalEntry& entry, std::vector<std::string>& groups);
  absl::StatusOr<Progress> Seed();
  absl::StatusOr<Progress> Stand(proto::JournalHead head, const SharedLog::Change& change);

  SharedLog& log_;
  Replica& replica_;
  const Clock& clock_;
  const std::string name_;
  const std::function<bool()> has_peer_with_files_;
  const uint64_t writer_;
  std::optional<std::string> head_to_replace_;  // By a reseed.

  std::string stored_head_;
  proto::JournalHead head_;
  absl::Time head_first_seen_;
  absl::Time head_last_asked_;

  // Of a group that is partly read, and begins at `group_after_`.
  proto::JournalMark group_after_;
  uint64_t last_read_ = 0;
  std::string group_;
  bool is_at_odds_ = false;  // With the replica.
};

}  // namespace millrace::metad
