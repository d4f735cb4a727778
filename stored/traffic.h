// What a target counts as it serves, for its metrics and its heartbeats.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <utility>

#include "absl/time/time.h"
#include "common/monitoring/instruments.h"

namespace millrace::stored {

// Notices a drive that has stopped answering, which gives no error.
class DriveWatch {
 public:
  static constexpr absl::Duration kHungAfter = absl::Seconds(20);

  // For any thread.
  void Begin() { begun_.Add(); }
  void End() { ended_.Add(); }
  bool is_hung() const { return is_hung_; }

  // For one thread, about once a second.
  void Look(absl::Time now) {
    constexpr absl::Duration kLongestStep = absl::Seconds(4);  // The process may have been frozen.
    const absl::Duration step = std::min(now - std::exchange(looked_, now), kLongestStep);
    const uint64_t ended = ended_.Read();
    const bool is_stalled = std::exchange(last_ended_, ended) == ended && begun_.Read() > ended;
    stalled_ = is_stalled ? stalled_ + step : absl::ZeroDuration();
    is_hung_ = stalled_ >= kHungAfter;
  }

 private:
  monitoring::Counter begun_;
  monitoring::Counter ended_;
  absl::Time looked_;
  uint64_t last_ended_ = 0;
  absl::Duration stalled_;
  std::atomic<bool> is_hung_ = false;
};

// Requests of clients and of other targets alike. Each counts until its reply is ready to be sent.
struct Traffic {
  bool drive_is_hung() const { return drive_reads.is_hung() || drive_writes.is_hung(); }

  monitoring::Operations reads;
  monitoring::Operations writes;
  monitoring::Operations tier_reads;
  monitoring::Counter refused;
  monitoring::Counter read_bytes;
  monitoring::Counter written_bytes;
  monitoring::Counter cache_hits;
  monitoring::Counter cache_misses;
  monitoring::Counter drive_errors;
  monitoring::Counter bad_copies;
  DriveWatch drive_reads;
  DriveWatch drive_writes;
};

}  // namespace millrace::stored
