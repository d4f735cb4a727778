#include "metad/failover/leadership.h"

#include <algorithm>
#include <optional>
#include <span>

#include "absl/time/clock.h"
#include "common/checksum.h"

namespace millrace::metad {
namespace {

// The rest of a tenure allows for clocks that run at different rates.
constexpr absl::Duration kUsedTenure = absl::Milliseconds(3600);
constexpr absl::Duration kRenewAfter = absl::Milliseconds(400);
constexpr absl::Duration kSwapPause = absl::Milliseconds(25);

constexpr size_t kLargestPiece = 768 * kKiB;
constexpr size_t kLargestOverlay = 16 * kMiB;  // Beyond this, a batch waits for those before it.

// Up to where the journal may be trimmed: below what two metads have synced, and what any other
// still needs. One that is more than `limit` bytes behind is not waited for, or four times that
// if it is catching up.
std::optional<proto::JournalMark> FindTrimPoint(const proto::JournalHead& head,
                                                std::span<const proto::JournalMember> members,
                                                uint64_t limit) {
  const auto is_in_reach = [&](const proto::JournalMember& member) {
    const proto::JournalMark& mark = member.mark();
    return mark.history() == head.end().history() && mark.entry() >= head.trimmed().entry() &&
           mark.bytes() + (member.has_synced() ? limit : 4 * limit) >= head.end().bytes();
  };
  std::optional<proto::JournalMark> point;
  int copies = 0;
  for (const proto::JournalMember& member : members) {
    if (!is_in_reach(member)) continue;
    copies += member.has_synced() ? 1 : 0;
    if (!point || member.mark().entry() < point->entry()) point = member.mark();
  }
  // A metad that has been alone for that long goes on as a cluster of one would. If etcd filled
  // up, it could not.
  const int wanted = head.trimmed().bytes() + limit >= head.end().bytes() ? 2 : 1;
  if (copies < wanted || point->entry() == head.trimmed().entry()) return std::nullopt;
  return point;
}

}  // namespace

Leadership::Leadership(SharedLog& log, Replica& replica, const Clock& clock, const Mandate& mandate)
    : log_(log),
      replica_(replica),
      clock_(clock),
      overlay_(replica.database().Snapshot(), mandate.head.end().position()),
      head_(mandate.head),
      renewed_(mandate.sent) {}

absl::Status Leadership::End(const absl::Status& why) const {
  const std::scoped_lock lock(mutex_);
  ended_.Update(Error(EAGAIN, why.message()));
  return ended_;
}

absl::Status Leadership::CheckAuthority() const {
  const std::scoped_lock lock(mutex_);
  if (ended_.ok() && clock_.Now() >= renewed_ + kUsedTenure) {
    ended_ = last_failure_.ok() ? Error(EAGAIN, "it was held up for longer than its term lasted")
                                : last_failure_;
  }
  return ended_;
}

absl::Status Leadership::WriteHead(proto::JournalHead head, const SharedLog::Change& change) {
  head.set_beat(head.beat() + 1);
  const std::string expected = head_.SerializeAsString();
  const absl::Time first_sent = clock_.Now();
  // After a time-out the outcome is unknown. Nothing else is written until it has been found out.
  for (;; absl::SleepFor(kSwapPause)) {
    RETURN_IF_ERROR(CheckAuthority());
    const absl::Time sent = clock_.Now();
    const absl::StatusOr<SharedLog::Swapped> swapped = log_.Swap(expected, head, change);
    if (swapped.ok() && *swapped == SharedLog::Swapped::kLost) {
      return End(Error(EAGAIN, "another metad has taken over, or etcd has lost the journal"));
    }
    const std::scoped_lock lock(mutex_);
    last_failure_ = swapped.status();
    if (!swapped.ok()) continue;
    renewed_ = *swapped == SharedLog::Swapped::kNow ? sent : first_sent;
    head_ = std::move(head);
    return absl::OkStatus();
  }
}

absl::Status Leadership::WriteGroup(std::string_view group, const proto::JournalMark& end) {
  for (size_t at = 0; at == 0 || at < group.size(); at += kLargestPiece) {
    proto::JournalHead head = head_;
    head.set_last_entry(head.last_entry() + 1);
    proto::JournalEntry entry;
    entry.set_piece(group.substr(at, kLargestPiece));
    entry.set_first(at == 0);
    if (at + kLargestPiece >= group.size()) {
      *head.mutable_end() = end;
      head.mutable_end()->set_entry(head.last_entry());
      *entry.mutable_end() = head.end();
    }
    RETURN_IF_ERROR(WriteHead(std::move(head), {.append = &entry}));
  }
  return absl::OkStatus();
}

absl::Status Leadership::Append(const Batch& batch) {
  if (overlay_.bytes() > kLargestOverlay) {
    RETURN_IF_ERROR(Sync());
    RETURN_IF_ERROR(Settle());
  }
  overlay_.Add(batch);
  return absl::OkStatus();
}

absl::Status Leadership::Sync() {
  const std::scoped_lock lock(writing_);
  RETURN_IF_ERROR(CheckAuthority());
  std::string group;
  const uint64_t position = overlay_.Collect(head_.end().position(), group);
  if (position == head_.end().position()) return absl::OkStatus();

  proto::JournalMark end = head_.end();
  end.set_position(position);
  end.set_bytes(end.bytes() + group.size());
  end.set_digest(Fingerprint64(end.digest(), group));
  end.set_time(clock_.WallNanos());
  RETURN_IF_ERROR(WriteGroup(group, end));
  const std::scoped_lock both(mutex_);
  committed_.push_back(std::move(group));
  committed_end_ = head_.end();
  return absl::OkStatus();
}

absl::Status Leadership::Settle() const {
  const std::scoped_lock settling(settling_);
  std::unique_lock lock(mutex_);
  const std::vector<std::string> groups = std::exchange(committed_, {});
  const proto::JournalMark end = committed_end_;
  lock.unlock();
  // Later groups cannot follow some that have failed.
  if (groups.empty() || !unsettled_.ok()) return unsettled_;
  unsettled_ = replica_.Apply(groups, end);
  if (!unsettled_.ok()) return End(unsettled_);
  overlay_.Settle(replica_.database().Snapshot(), end.position());
  return absl::OkStatus();
}

std::unique_ptr<View> Leadership::SettledSnapshot() const {
  Settle().IgnoreError();  // The term has then ended, which the caller must check.
  return replica_.database().Snapshot();
}

void Leadership::Renew() {
  const std::scoped_lock lock(writing_);
  if (const std::scoped_lock both(mutex_); clock_.Now() < renewed_ + kRenewAfter) return;
  WriteHead(head_, {}).IgnoreError();  // CheckAuthority reports it.
}

absl::Status Leadership::Trim(uint64_t limit) {
  ASSIGN_OR_RETURN(const std::vector<proto::JournalMember> members, log_.ReadMembers());
  const std::scoped_lock lock(writing_);
  const std::optional<proto::JournalMark> point = FindTrimPoint(head_, members, limit);
  if (!point) return absl::OkStatus();
  proto::JournalHead head = head_;
  *head.mutable_trimmed() = *point;
  return WriteHead(std::move(head), {.trim = true});
}

void Leadership::Resign() {
  End(Error(EAGAIN, "it has resigned")).IgnoreError();
  const std::scoped_lock lock(writing_);
  proto::JournalHead head = head_;
  head.clear_leader();
  // If this fails, the others wait for the tenure to pass.
  log_.Swap(head_.SerializeAsString(), head, {}).IgnoreError();
}

}  // namespace millrace::metad
