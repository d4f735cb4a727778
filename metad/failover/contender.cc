#include "metad/failover/contender.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <array>

#include "absl/time/clock.h"
#include "metad/failover/peers.h"
#include "metad/repeat.h"

namespace millrace::metad {
namespace {

constexpr absl::Duration kFollowPeriod = absl::Milliseconds(100);
constexpr absl::Duration kLeadPeriod = absl::Milliseconds(20);
constexpr absl::Duration kPublishPeriod = absl::Seconds(1);
constexpr absl::Duration kCompactPeriod = absl::Seconds(10);
constexpr absl::Duration kCheckpointRetry = absl::Seconds(1);
constexpr absl::Duration kPauseAfterFailedStart =
    absl::Seconds(8);  // So that the others get to try.
constexpr std::chrono::seconds kWaitToReseed(5);

}  // namespace

Contender::Contender(Options options, Etcd& etcd, Replica& replica)
    : options_(std::move(options)),
      replica_(replica),
      log_(etcd, options_.cluster.id),
      follower_(log_, replica, clock_, options_.name,
                [this] { return HasPeerWithFiles(options_.cluster, options_.name); }) {}

void Contender::Start() {
  thread_ = Repeat([this](const std::stop_token& stop) { return Step(stop); });
}

void Contender::Stop() { thread_ = {}; }

void Contender::Describe(proto::MetadState& state) const {
  *state.mutable_mark() = replica_.mark();
  state.set_has_files(replica_.has_files());
  const std::scoped_lock lock(mutex_);
  state.set_trouble(trouble_.message());
  constexpr std::array kLasting = {ENOENT, EEXIST, EBADMSG, ENOTSUP};
  state.set_is_stuck(std::ranges::count(kLasting, ErrnoOf(trouble_)) != 0);
  state.set_generation(std::max(generation_, state.mark().generation()));
}

uint64_t Contender::LagInBatches() const {
  const uint64_t applied = replica_.mark().position();
  const std::scoped_lock lock(mutex_);
  return head_position_ - std::min(head_position_, applied);
}

absl::Status Contender::Reseed(uint64_t generation) {
  const std::unique_lock lock(stepping_, kWaitToReseed);
  if (!lock) return Error(EBUSY, "this metad leads, or is fetching a checkpoint");
  RETURN_IF_ERROR(follower_.Reseed(generation));
  spdlog::warn("beginning a new journal from this store, as an administrator has asked");
  return absl::OkStatus();
}

void Contender::NoteTrouble(const absl::Status& trouble) {
  const std::scoped_lock lock(mutex_);
  if (ErrnoOf(trouble) != ErrnoOf(trouble_) && !trouble.ok()) spdlog::warn("{}", trouble.message());
  if (trouble.ok() && !trouble_.ok()) spdlog::info("following the journal");
  trouble_ = trouble;
  generation_ = follower_.head().end().generation();
  head_position_ = follower_.head().end().position();
}

absl::Duration Contender::Step(const std::stop_token& stop) {
  const std::scoped_lock lock(stepping_);
  const absl::StatusOr<Follower::Progress> progress =
      follower_.Step(/*may_lead=*/clock_.Now() >= may_lead_from_);
  if (progress.ok() && progress->needs_checkpoint) {
    const absl::Status copied = CopyFromLeader(stop);
    if (copied.ok()) return absl::ZeroDuration();
    NoteTrouble(WithContext(copied, "it needs a checkpoint"));
    return kCheckpointRetry;
  }
  NoteTrouble(progress.status());
  if (!progress.ok()) return kFollowPeriod;
  if (progress->mandate) Lead(*progress->mandate, stop);
  Publish(progress->is_far_behind).IgnoreError();  // The next step meets the same fault.
  return progress->is_behind ? absl::ZeroDuration() : kFollowPeriod;
}

absl::Status Contender::CopyFromLeader(const std::stop_token& stop) {
  {
    const std::scoped_lock lock(mutex_);
    if (ErrnoOf(trouble_) != EHOSTUNREACH) {
      trouble_ = Error(EINPROGRESS, "it is fetching a checkpoint from the leader");
    }
  }
  // This keeps the entries that will follow the checkpoint.
  proto::JournalMember member;
  *member.mutable_mark() = follower_.head().end();
  published_.clear();
  RETURN_IF_ERROR(log_.WriteMember(options_.name, member));

  const std::filesystem::path path = options_.dir / "checkpoint";
  const absl::StatusOr<BackupFile> file = FetchCheckpoint(options_.cluster, path, stop);
  absl::Status installed = file.ok() ? file->CheckFormat() : file.status();
  if (installed.ok()) installed = replica_.Install(*file);
  std::error_code ignored;
  std::filesystem::remove(path, ignored);
  if (installed.ok()) spdlog::info("took a checkpoint at entry {}", replica_.mark().entry());
  return installed;
}

absl::Status Contender::Publish(bool is_far_behind) {
  if (clock_.Now() < next_publication_) return absl::OkStatus();
  next_publication_ = clock_.Now() + kPublishPeriod;
  proto::JournalMember member;
  *member.mutable_mark() = replica_.mark();
  member.set_has_synced(!is_far_behind);
  if (member.SerializeAsString() == published_) return absl::OkStatus();
  RETURN_IF_ERROR(replica_.database().log().Sync());
  RETURN_IF_ERROR(log_.WriteMember(options_.name, member));
  published_ = member.SerializeAsString();
  return absl::OkStatus();
}

void Contender::Lead(const Mandate& mandate, const std::stop_token& stop) {
  spdlog::info("leading in term {}, from entry {}", mandate.head.term(),
               mandate.head.end().entry());
  Leadership leadership(log_, replica_, clock_, mandate);
  const std::jthread renewer = Repeat([&] {
    leadership.Renew();
    return kFollowPeriod;
  });
  absl::Status status = options_.begin(leadership, mandate.head.end().history());
  if (!status.ok() && leadership.CheckAuthority().ok()) {
    may_lead_from_ = clock_.Now() + kPauseAfterFailedStart;
  }
  {
    // What fails here is tried again, and anything lasting ends the term too.
    const std::jthread trimmer = Repeat([&] {
      if (Publish(/*is_far_behind=*/false).ok()) leadership.Trim().IgnoreError();
      return kPublishPeriod;
    });
    const std::jthread compactor = Repeat([&] {
      log_.Compact().IgnoreError();
      return kCompactPeriod;
    });
    for (; status.ok() && !stop.stop_requested(); status = leadership.CheckAuthority()) {
      absl::SleepFor(kLeadPeriod);
      leadership.Settle().IgnoreError();
    }
    NoteTrouble(WithContext(status, "it leads no longer"));
    // All that was acknowledged is on etcd, so the next leader need not wait for our calls to end.
    leadership.Resign();
    options_.end();
    leadership.Settle().IgnoreError();
  }
  if (status.ok()) spdlog::info("handed over at entry {}", replica_.mark().entry());
}

}  // namespace millrace::metad
