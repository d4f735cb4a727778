#include "client/admin/work.h"

#include <algorithm>
#include <utility>

#include "absl/time/clock.h"
#include "common/clock.h"
#include "common/error.h"

namespace millrace::admin {
namespace {

// One round without a place for a blob proves little: space and targets may be on their way back.
constexpr absl::Duration kStuckPatience = absl::Seconds(5);
constexpr absl::Duration kLongestLook = absl::Milliseconds(250);

}  // namespace

absl::Status AwaitWork(Administrator& metad,
                       absl::FunctionRef<bool(const proto::ClusterStatus&)> done,
                       const OnWork& progress) {
  absl::Time last_hope = Clock::Real().Now();
  uint64_t bytes_done = 0;
  for (absl::Duration pause = absl::Milliseconds(10);; pause = std::min(2 * pause, kLongestLook)) {
    ASSIGN_OR_RETURN(const proto::ClusterStatus status, metad.Status());
    if (done(status)) return absl::OkStatus();
    const proto::ClusterStatus::Work& work = status.work();
    const bool has_moved = std::exchange(bytes_done, work.bytes_done()) != work.bytes_done();
    const absl::Time now = Clock::Real().Now();
    if (work.stuck_blobs() == 0 || has_moved) last_hope = now;
    if (now - last_hope > kStuckPatience) return Error(kWorkIsStuck, work.stuck_because());
    if (progress) progress(work);
    absl::SleepFor(pause);
  }
}

const proto::ClusterStatus::Target* FindTarget(const proto::ClusterStatus& status, uint32_t id) {
  const auto found = std::ranges::find(status.targets(), id,
                                       [](const auto& target) { return target.info().id(); });
  return found == status.targets().end() ? nullptr : &*found;
}

}  // namespace millrace::admin
