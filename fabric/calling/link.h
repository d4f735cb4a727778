// A caller's dealings with one server.
//
// A call is queued, then sent, then answered. One that times out after it was sent stays behind
// without its callback, in *quarantine*, and holds its buffer until the server can no longer write:
// until the late reply, a welcome to a new session (fabric/wire.h), or the end of our endpoint.
//
// While calls wait for a silent server, the link says hello now and then. That is how it learns of
// a restart. After a time-out it sends no calls until the server has shown a sign of life, so that
// a frozen one takes no more buffers hostage.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "fabric/caller.h"
#include "fabric/transport/backoff.h"
#include "fabric/transport/endpoint.h"
#include "fabric/tuning.h"
#include "fabric/wire.h"

namespace millrace::fabric {

struct PendingCall {
  uint64_t id = 0;
  std::string request;
  Slice data;
  absl::Time started;
  absl::Duration patience;
  Caller::Callback done;  // Null in quarantine.
};

// What is left to do once no lock is held: to let go of a buffer, and then to run a callback.
// Either may be null.
struct Outcome {
  Caller::Callback done;
  absl::StatusOr<std::string_view> reply;
  std::shared_ptr<Buffer> buffer;
};

// What the links of a caller share.
struct LinkContext {
  CallerTuning tuning;
  std::unique_ptr<Endpoint> endpoint;
  uint64_t caller = 0;  // New with each endpoint.
  std::vector<Outcome> outcomes;
};

// Not thread-safe.
class Link {
 public:
  Link(LinkContext& context, const Address& peer);
  Link(const Link&) = delete;
  Link& operator=(const Link&) = delete;
  ~Link();

  void Add(PendingCall call, absl::Time now);
  void Receive(const Message& message, absl::Time now);

  // Times calls out, and tries again what could not be sent. Returns when that is next due, apart
  // from hellos, for which it must run every tenth of a second while the link is busy.
  absl::Time Tend(absl::Time now);
  absl::Time retry_at() const { return backoff_.retry_at(); }

  // The endpoint has been closed: ends the quarantine, and queues the unanswered calls again.
  void Disconnect();
  void FailQueued(const absl::Status& status);

  bool busy() const { return !queued_.empty() || sent_.size() > quarantined_; }
  size_t quarantined() const { return quarantined_; }
  size_t quarantined_bytes() const { return quarantined_bytes_; }
  absl::Time last_call() const { return last_call_; }

  // Since when a call has been in quarantine or calls have met only silence, if either is so.
  absl::Time troubled_since() const;

 private:
  void Pump(absl::Time now);
  bool Send(Header header, std::string_view body, absl::Time now);
  bool HelloIsDue(absl::Time now) const;
  void OnWelcome(const Header& header);
  void OnAnswer(const Message& message);
  void Requeue();
  absl::Time DeadlineOf(const PendingCall& call) const;
  absl::Status TimedOut() const;
  void Finish(PendingCall& call, absl::StatusOr<std::string_view> reply);

  LinkContext& context_;
  const std::string name_;
  const std::string label_;  // For errors.
  std::optional<fi_addr_t> address_;

  uint64_t session_ = 0;
  bool alive_ = false;  // Whether it has shown a sign of life since the last time-out.
  Backoff backoff_;
  absl::Status last_error_;

  std::deque<PendingCall> queued_;
  absl::flat_hash_map<uint64_t, PendingCall> sent_;
  size_t quarantined_ = 0;
  size_t quarantined_bytes_ = 0;

  absl::Time last_call_ = absl::InfinitePast();
  absl::Time last_answer_ = absl::InfinitePast();
  absl::Time last_hello_ = absl::InfinitePast();
  absl::Time silent_since_ = absl::InfiniteFuture();
  absl::Time quarantine_since_ = absl::InfiniteFuture();
};

}  // namespace millrace::fabric
