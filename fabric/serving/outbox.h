// What a server has to do for one peer: transfers and messages, posted in order and a few at a
// time.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "absl/time/time.h"
#include "fabric/server.h"
#include "fabric/transport/backoff.h"
#include "fabric/transport/endpoint.h"
#include "fabric/tuning.h"
#include "fabric/wire.h"

namespace millrace::fabric {

// Transfers, and then perhaps a message that must not overtake them.
struct Job {
  Direction direction = Direction::kWrite;
  std::vector<Exchange::Transfer> transfers;  // Checked, and none empty.
  Region remote;
  std::optional<Header> header;
  std::string body;

  // Runs when the job has ended, within a call to the outbox, which it must not call in turn.
  absl::AnyInvocable<void(const absl::Status&) &&> done;
};

// Not thread-safe.
class Outbox {
 public:
  struct Load {
    size_t operations = 0;
    size_t bytes = 0;
  };

  // `owner` goes into the tag of each operation.
  explicit Outbox(void* owner) : owner_(owner) {}

  void Add(Job job, absl::Time now);

  // After an error from these three, the outbox must be abandoned.
  absl::Status Pump(Endpoint& endpoint, fi_addr_t peer, absl::Time now);
  absl::Status Complete(const Endpoint::Completion& completion, absl::Time now);
  absl::Status CheckProgress(const ServerTuning& tuning, absl::Time now) const;

  // Ends every job. The operations that were posted go on, and count as abandoned.
  void Abandon(const absl::Status& why);

  // The endpoint has been closed, and the abandoned operations with it.
  void ForgetAbandoned() { abandoned_ = {}; }

  size_t size() const { return entries_.size(); }
  Load abandoned() const { return abandoned_; }
  absl::Time retry_at() const { return backoff_.retry_at(); }

 private:
  struct Entry {
    bool all_posted() const { return next_transfer == job.transfers.size() && !job.header; }

    Job job;  // Its header goes once it is posted.
    size_t next_transfer = 0;
    size_t in_flight = 0;
  };

  absl::StatusOr<bool> PostNext(Endpoint& endpoint, fi_addr_t peer, Entry& entry);

  void* const owner_;

  // Jobs are numbered in order. They may end in any, but leave only from the front.
  std::deque<Entry> entries_;
  uint64_t first_ = 0;
  uint64_t next_to_post_ = 0;

  Load in_flight_;
  Load abandoned_;
  Backoff backoff_;
  absl::Time last_progress_;
};

}  // namespace millrace::fabric
