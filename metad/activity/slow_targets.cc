#include "metad/activity/slow_targets.h"

#include <algorithm>
#include <vector>

#include "common/load.h"
#include "metad/activity/window.h"

namespace millrace::metad {
namespace {

constexpr double kSlowFactor = 3;
// With less than these it is chance, or holds nobody up.
constexpr uint64_t kLeastCalls = 3;
constexpr uint64_t kLeastBusyMicros = 1'000'000;
constexpr double kLeastLatencyMicros = 2000;

double LatencyOf(const proto::Load& calls) {
  return std::max(1.0,
                  static_cast<double>(calls.wait_us()) / static_cast<double>(calls.operations()));
}

double PaceOf(const proto::Load& calls) {
  // Many clients may have been waiting for it at the same time.
  const auto most = static_cast<uint64_t>(absl::ToInt64Microseconds(Window::kMemory));
  return static_cast<double>(std::min(calls.busy_us(), most)) / WeightOf(calls);
}

// Of two, the better.
double MedianOf(std::vector<double> values) {
  std::ranges::sort(values);
  return values[(values.size() - 1) / 2];
}

}  // namespace

std::map<TargetId, double> FindSlowTargets(const std::map<TargetId, proto::Load>& seen) {
  std::vector<double> latencies;
  std::vector<double> paces;
  for (const auto& [id, calls] : seen) {
    if (calls.operations() < kLeastCalls) continue;
    latencies.push_back(LatencyOf(calls));
    paces.push_back(PaceOf(calls));
  }
  if (latencies.empty()) return {};
  const double latency = MedianOf(std::move(latencies));
  const double pace = MedianOf(std::move(paces));

  std::map<TargetId, double> slow;
  for (const auto& [id, calls] : seen) {
    if (calls.operations() >= kLeastCalls && calls.busy_us() >= kLeastBusyMicros &&
        LatencyOf(calls) >= std::max(kSlowFactor * latency, kLeastLatencyMicros) &&
        PaceOf(calls) >= kSlowFactor * pace) {
      slow[id] = LatencyOf(calls) / latency;
    }
  }
  return slow;
}

}  // namespace millrace::metad
