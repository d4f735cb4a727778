#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>

#include "common/load.h"

namespace millrace::cli {

// A load, by the second.
struct Rates {
  Rates(const proto::Load& load, uint32_t span_ms) {
    const auto ratio = [](uint64_t part, uint64_t whole) {
      return static_cast<double>(part) / static_cast<double>(std::max<uint64_t>(whole, 1));
    };
    read_bytes = 1000 * ratio(load.read_bytes(), span_ms);
    written_bytes = 1000 * ratio(load.written_bytes(), span_ms);
    operations = 1000 * ratio(load.operations(), span_ms);
    errors = 1000 * ratio(load.errors(), span_ms);
    waiting = ratio(load.wait_us(), span_ms) / 1000;
    if (load.operations() > 0) latency_seconds = ratio(load.wait_us(), load.operations()) / 1e6;
    if (load.loader_us() > 0) {
      loader_wait = std::min(1.0, ratio(load.loader_wait_us(), load.loader_us()));
    }
  }

  double read_bytes;
  double written_bytes;
  double operations;
  double errors;
  double waiting;  // Seconds, and so the number of threads that wait.
  std::optional<double> latency_seconds;
  std::optional<double> loader_wait;  // The share of their time.
};

inline proto::Load LoadOfAllJobs(const proto::ClusterActivity& recent) {
  proto::Load all;
  for (const proto::ClusterActivity::Job& job : recent.jobs()) AddLoad(all, job.load());
  return all;
}

}  // namespace millrace::cli
