// The client's side of the fabric.
//
// A call is a small message that may name a buffer. The server reads from the buffer or writes into
// it, at its own pace, and then sends a small reply. Nothing here knows what the bytes mean.
//
//   calling/    what a caller does for each server, and its lanes
//   serving/    a server's workers, and what each does for its callers
//   transport/  what both stand on: libfabric's providers, domains and endpoints
#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>

#include "absl/functional/any_invocable.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "fabric/address.h"
#include "fabric/buffer.h"

namespace millrace::fabric {

// Thread-safe. This is the seam at which tests inject faults.
class Caller {
 public:
  // The reply is valid only during the callback, which runs on the fabric's thread and must not
  // block. It may make calls, unless the caller is being destroyed.
  using Callback = absl::AnyInvocable<void(absl::StatusOr<std::string_view> reply) &&>;

  // Opens the provider of `peer`, on the interface that leads to it. Other peers must use the same.
  static absl::StatusOr<std::unique_ptr<Caller>> Open(const Address& peer);

  // Fails the calls that are still under way, with ECANCELED.
  virtual ~Caller() = default;

  // At most kMaxBufferSize. It never waits: whoever allocates keeps to a budget of its own.
  virtual absl::StatusOr<std::shared_ptr<Buffer>> Allocate(size_t size) = 0;

  // Sends `request`, and lets the peer use `data`, which may have no buffer. `done` runs exactly
  // once, and never inside this call. By the time it gets a reply, the peer's writes have landed.
  //
  // The call fails with ETIMEDOUT once it has waited for `patience` while the peer answered no call
  // at all, or for ten times as long in any case. A busy peer is thus not taken for a dead one.
  //
  // After a failure the peer may still write into `data`. The caller keeps a reference until that
  // is impossible, so the buffer is not handed out again; do not read into it a second time.
  //
  // Each peer has a bounded number of calls in flight and a bounded queue, beyond which calls fail
  // with EAGAIN. A stalled peer delays no other.
  virtual void Call(const Address& peer, std::string request, Slice data, absl::Duration patience,
                    Callback done) = 0;
};

}  // namespace millrace::fabric
