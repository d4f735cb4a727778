#include "metad/running_core.h"

#include <spdlog/spdlog.h>

#include <algorithm>

#include "metad/reclaim.h"
#include "metad/repeat.h"

namespace millrace::metad {
namespace {

constexpr absl::Duration kShortestPause = absl::Milliseconds(1);
constexpr absl::Duration kReclaimPeriod = absl::Milliseconds(200);
constexpr absl::Duration kHealingRetry = absl::Seconds(10);
constexpr absl::Duration kComplaintPeriod = absl::Minutes(1);

}  // namespace

RunningCore::RunningCore(std::unique_ptr<Core> core)
    : core_(std::move(core)),
      timekeeper_(Repeat([this] { return core_->KeepTime(); })),
      housekeeper_(Repeat([this] { return DoChores(); })),
      healer_(Repeat([this] { return Heal(); })),
      tiering_(Repeat([this] { return TendTiers(); })) {}

absl::Duration RunningCore::DoChores() {
  const absl::StatusOr<bool> more = Reclaim(core_->tables());
  if (!more.ok() && Clock::Real().Now() >= next_complaint_) {
    next_complaint_ = Clock::Real().Now() + kComplaintPeriod;
    spdlog::error("cannot free a deleted file: {}", more.status().message());
  }
  // `Status` reports it if counting fails. The pause lets commits have the blob lock.
  const bool counting = core_->tables().blobs.census().Continue().value_or(false);
  if (more.value_or(false)) return recall_pause_ = absl::ZeroDuration();
  if (counting) return kShortestPause;
  if (!core_->tables().emptying.has_marks()) return kReclaimPeriod;
  // Each discarded directory that a client has cached waits for a recall, which is mostly answered
  // at once.
  recall_pause_ = std::clamp(2 * recall_pause_, kShortestPause, kReclaimPeriod);
  return recall_pause_;
}

absl::Duration RunningCore::Heal() {
  const absl::StatusOr<absl::Duration> pause = core_->healer().Step();
  if (pause.ok()) return *pause;
  spdlog::error("cannot plan repairs: {}", pause.status().message());
  return kHealingRetry;
}

absl::Duration RunningCore::TendTiers() {
  const absl::StatusOr<absl::Duration> pause = core_->tiering().Step();
  if (pause.ok()) return *pause;
  spdlog::error("cannot look after the tiers: {}", pause.status().message());
  return kHealingRetry;
}

}  // namespace millrace::metad
