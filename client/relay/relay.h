// A way to the cluster for a process that cannot use libfabric.
//
// verbs does not work in the child of a process that has used it. Such a child starts
// millrace-relay, which holds its stream to metad and makes its calls on the fabric, with their
// data in shared memory. All of the client itself stays in the child. The relay ends when the child
// does.
#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "client/metadata/stream.h"
#include "fabric/caller.h"

namespace millrace::client {

// Thread-safe. It must outlive its streams.
class Relay {
 public:
  // Whether this process needs one. If not, its children will from now on.
  static bool IsNeeded();

  static absl::StatusOr<std::shared_ptr<Relay>> Start();
  virtual ~Relay() = default;

  // One of each at a time.
  virtual std::unique_ptr<Stream> OpenStream(std::string_view certificate, const HostPort& metad,
                                             Stream::Listener& listener) = 0;
  virtual absl::StatusOr<std::unique_ptr<fabric::Caller>> OpenCaller(
      const fabric::Address& peer) = 0;

  // Returns when the process has gone.
  virtual void Close() = 0;
};

}  // namespace millrace::client
