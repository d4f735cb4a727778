// The bounds and time-outs of the fabric. They are not settings: only tests change them.
#pragma once

#include <cstddef>
#include <memory>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "fabric/address.h"
#include "fabric/caller.h"
#include "fabric/server.h"

namespace millrace::fabric {

struct CallerTuning {
  size_t max_sent_per_peer = 128;  // Calls in quarantine count.
  size_t max_queued_per_peer = 4096;

  // The endpoint is replaced when the quarantine holds more than this, or half of one peer's
  // places, or when a peer has been in trouble for this long.
  size_t max_quarantined_bytes = size_t{64} << 20;
  absl::Duration max_trouble = absl::Minutes(1);

  absl::Duration forget_after = absl::Minutes(5);  // Of a peer with no calls.

  size_t max_lanes = 1;
  size_t lane_bytes = size_t{4} << 20;  // What a lane has in flight before the next is used.
};

struct ServerTuning {
  size_t max_peers = 16384;
  size_t max_waiting_per_peer = 256;
  size_t max_waiting_bytes = size_t{64} << 20;  // Of the requests themselves.

  // A session ends when none of its operations has completed for `stall`, or when it has none and
  // none could be posted for `unreachable`.
  absl::Duration stall = absl::Seconds(10);
  absl::Duration unreachable = absl::Seconds(1);

  absl::Duration forget_after = absl::Minutes(1);  // Of a peer with no calls.

  // Makes any provider keep replies behind their data in the way that efa must.
  bool ignore_ordering = false;
};

absl::StatusOr<std::unique_ptr<Caller>> OpenCaller(const Address& peer, const CallerTuning& tuning);
absl::StatusOr<std::unique_ptr<Caller>> OpenSpreadingCaller(const Address& peer,
                                                            const CallerTuning& tuning);
absl::StatusOr<std::unique_ptr<Server>> OpenServer(const ServerOptions& options,
                                                   const ServerTuning& tuning);

}  // namespace millrace::fabric
