// Reads every chunk now and again, so that rot is found while other copies can still mend it.
#pragma once

#include <cstdint>
#include <stop_token>
#include <thread>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "common/limits.h"
#include "stored/complaints.h"
#include "stored/observations.h"
#include "stored/store/store.h"

namespace millrace::stored {

struct ScrubSchedule {
  uint64_t bytes_per_second = 16 * kMiB;
  absl::Duration first_pass = absl::Seconds(30);  // After the start.
  // Between passes it rests twenty times as long as the last one took, within these bounds.
  absl::Duration shortest_rest = absl::Minutes(1);
  absl::Duration longest_rest = absl::Hours(7 * 24);
};

class Scrubber {
 public:
  Scrubber(const ScrubSchedule& schedule, TargetId self, Store& store, Observations& observations,
           Complaints& complaints)
      : schedule_(schedule),
        self_(self),
        store_(store),
        observations_(observations),
        complaints_(complaints),
        thread_([this](const std::stop_token& stop) { Run(stop); }) {}

 private:
  void Run(const std::stop_token& stop);
  BlobId RandomBlob() const;
  // Gives the number of bad chunks.
  absl::StatusOr<uint64_t> ScrubRange(BlobId first, BlobId last, const std::stop_token& stop);

  const ScrubSchedule schedule_;
  const TargetId self_;
  Store& store_;
  Observations& observations_;
  Complaints& complaints_;
  std::jthread thread_;
};

}  // namespace millrace::stored
