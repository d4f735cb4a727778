#include "metad/failover/follower.h"

#include <algorithm>
#include <random>

#include "absl/strings/str_cat.h"
#include "common/checksum.h"

namespace millrace::metad {
namespace {

// One read takes all of a short backlog. In a long one, each entry may be large.
constexpr uint64_t kShortBacklog = 8 * kMiB;
constexpr uint64_t kEntriesOfShortBacklog = 4096;
constexpr uint64_t kEntriesOfLongBacklog = 24;

constexpr std::string_view kReseedAdvice = ". See `millrace meta reseed --help`";

uint64_t NewWriterId() {
  std::random_device entropy;
  return std::uniform_int_distribution<uint64_t>(1)(entropy);
}

absl::Status Diverged() {
  return Error(EBADMSG, absl::StrCat("etcd's journal is older than this metad's store, or at odds "
                                     "with it, as after a restore of etcd",
                                     kReseedAdvice));
}

}  // namespace

Follower::Follower(SharedLog& log, Replica& replica, const Clock& clock, std::string name,
                   std::function<bool()> has_peer_with_files)
    : log_(log),
      replica_(replica),
      clock_(clock),
      name_(std::move(name)),
      has_peer_with_files_(std::move(has_peer_with_files)),
      writer_(NewWriterId()) {}

absl::Status Follower::ReadHead() {
  const absl::Time asked = clock_.Now();
  ASSIGN_OR_RETURN(std::string stored, log_.ReadHead());
  proto::JournalHead head;
  if (!head.ParseFromString(stored) || (!stored.empty() && head.format() == 0)) {
    return Error(EBADMSG, "the head of etcd's journal is damaged");
  }
  if (head.format() > kJournalFormat) {
    return Error(ENOTSUP, absl::StrCat("etcd's journal has format ", head.format(),
                                       ", which is newer than this program's ", kJournalFormat,
                                       ": upgrade Millrace"));
  }
  if (stored != stored_head_) {
    head_first_seen_ = clock_.Now();
    head_to_replace_.reset();
  }
  head_last_asked_ = asked;
  stored_head_ = std::move(stored);
  head_ = std::move(head);
  return absl::OkStatus();
}

// If the last writer is this process, it knows that it leads no longer.
bool Follower::IsVacant() const {
  return head_.leader().empty() || head_.writer() == writer_ ||
         head_last_asked_ - head_first_seen_ >= absl::Milliseconds(head_.tenure_ms());
}

bool Follower::IsToSeed(const proto::JournalMark& mark) const {
  if (!replica_.is_formatted() || mark.entry() != 0) return false;
  if (mark.generation() > 0) return head_to_replace_ == stored_head_;
  return stored_head_.empty() && !has_peer_with_files_();
}

absl::Status Follower::CheckNotAhead(const proto::JournalMark& mark) const {
  const proto::JournalMark& end = head_.end();
  if (mark.entry() < end.entry()) return absl::OkStatus();
  return mark.entry() == end.entry() && mark.digest() == end.digest() ? absl::OkStatus()
                                                                      : Diverged();
}

absl::StatusOr<Follower::Progress> Follower::Step(bool may_lead) {
  RETURN_IF_ERROR(ReadHead());
  const proto::JournalMark mark = replica_.mark();
  if (IsToSeed(mark)) return Seed();
  if (stored_head_.empty()) {
    return replica_.has_files()
               ? Error(ENOENT, absl::StrCat("etcd has lost this cluster's journal", kReseedAdvice))
               : Error(ENODATA, "it is empty, and waits for the metad that has the metadata");
  }
  if (mark.history() != head_.end().history()) {
    if (!replica_.has_files() || head_.end().generation() > mark.generation()) {
      return Progress{.needs_checkpoint = true};
    }
    return Error(EEXIST, absl::StrCat("etcd's journal was begun from another store than this "
                                      "metad's. To keep this one, stop the other metads, and run "
                                      "`millrace meta reseed --from ",
                                      name_, "`. To keep theirs, move this one's directory away"));
  }
  RETURN_IF_ERROR(CheckNotAhead(mark));
  if (mark.entry() < head_.end().entry()) return CatchUp();
  return may_lead && IsVacant() ? Stand(head_, {}) : Progress();
}

absl::StatusOr<Follower::Progress> Follower::CatchUp() {
  if (const proto::JournalMark mark = replica_.mark();
      mark.history() != group_after_.history() || mark.entry() != group_after_.entry()) {
    group_after_ = mark;
    last_read_ = mark.entry();
  }
  const bool is_short = head_.end().bytes() - group_after_.bytes() <= kShortBacklog;
  const uint64_t last =
      std::min(head_.end().entry(),
               last_read_ + (is_short ? kEntriesOfShortBacklog : kEntriesOfLongBacklog));
  ASSIGN_OR_RETURN(const auto entries, log_.ReadEntries(last_read_, last));
  if (entries.empty()) return Progress{.needs_checkpoint = true};
  std::vector<std::string> groups;
  absl::Status status;
  for (const proto::JournalEntry& entry : entries) {
    if (status.ok()) status = Take(entry, groups);
  }
  is_at_odds_ = !status.ok();
  if (!groups.empty()) status.Update(replica_.Apply(groups, group_after_));
  if (!status.ok()) group_after_.Clear();  // The next step begins at the replica's mark.
  RETURN_IF_ERROR(status);
  return Progress{.is_behind = last_read_ < head_.end().entry() || head_.leader().empty(),
                  .is_far_behind = !is_short};
}

absl::Status Follower::Take(const proto::JournalEntry& entry, std::vector<std::string>& groups) {
  ++last_read_;
  if (entry.first()) group_.clear();
  group_ += entry.piece();
  if (!entry.has_end()) return absl::OkStatus();
  if (entry.end().history() != group_after_.history() ||
      entry.end().digest() != Fingerprint64(group_after_.digest(), group_)) {
    return Diverged();
  }
  groups.push_back(std::exchange(group_, {}));
  group_after_ = entry.end();
  return absl::OkStatus();
}

absl::StatusOr<Follower::Progress> Follower::Seed() {
  if (replica_.mark().history() == 0) {
    RETURN_IF_ERROR(replica_.BeginHistory(/*generation=*/0, clock_.WallNanos()));
  }
  proto::JournalHead head;
  head.set_format(kJournalFormat);
  *head.mutable_trimmed() = *head.mutable_end() = replica_.mark();
  return Stand(std::move(head), {.clear = true});
}

absl::StatusOr<Follower::Progress> Follower::Stand(proto::JournalHead head,
                                                   const SharedLog::Change& change) {
  head.set_term(head.term() + 1);
  head.set_leader(name_);
  head.set_writer(writer_);
  head.set_tenure_ms(absl::ToInt64Milliseconds(kTenure));
  const absl::Time sent = clock_.Now();
  ASSIGN_OR_RETURN(const SharedLog::Swapped swapped, log_.Swap(stored_head_, head, change));
  // If an earlier try has won, there is no telling when. The next step stands anew.
  if (swapped != SharedLog::Swapped::kNow) return Progress{.is_behind = true};
  return Progress{.mandate = Mandate{.head = std::move(head), .sent = sent}};
}

absl::Status Follower::Reseed(uint64_t generation) {
  if (!replica_.has_files()) return Error(ENOENT, "this metad's store is empty");
  RETURN_IF_ERROR(ReadHead());
  if (!IsVacant()) return Error(EBUSY, "a metad leads on this etcd, or did so seconds ago");
  const proto::JournalMark mark = replica_.mark();
  if (!stored_head_.empty() && mark.history() == head_.end().history() &&
      mark.entry() >= head_.trimmed().entry() && mark.entry() < head_.end().entry() &&
      !is_at_odds_) {
    return Error(EBUSY, "etcd has changes that this metad is still applying");
  }
  RETURN_IF_ERROR(replica_.BeginHistory(
      std::max({generation, head_.end().generation() + 1, mark.generation() + 1}),
      clock_.WallNanos()));
  head_to_replace_ = stored_head_;
  return absl::OkStatus();
}

}  // namespace millrace::metad
