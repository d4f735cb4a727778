// The serving side of the fabric: see caller.h.
//
// A server has one or more workers. Each is a thread that blocks until there is something to do.
// A handler can put its own descriptors, such as an io_uring's, on its worker, so that a request
// goes from the network to the drive and back without changing threads.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/status/statusor.h"
#include "fabric/address.h"
#include "fabric/buffer.h"

namespace millrace::fabric {

// One call, from its arrival to its reply. Use it only on the thread of the worker that got it.
// Dropping it without a reply is allowed; the caller then times out.
class Exchange {
 public:
  // A slice of ours, and where it belongs in the caller's data.
  struct Transfer {
    Slice local;
    size_t remote_offset = 0;
  };

  virtual ~Exchange() = default;

  virtual std::string_view request() const = 0;
  virtual size_t data_size() const = 0;  // Of the slice that the caller named.

  // Fills the slices from the caller's data. `done` runs exactly once, on this worker, and never
  // inside this call. It fails if the caller stalls or a transfer lies outside the caller's data.
  // The exchange must live until then, for which `done` may own it.
  virtual void Pull(std::vector<Transfer> transfers,
                    absl::AnyInvocable<void(absl::Status) &&> done) = 0;

  // Writes the slices into the caller's data and sends the reply, which never overtakes them. The
  // exchange may be destroyed at once. The server keeps the slices for as long as it needs them.
  virtual void Reply(std::string reply, std::vector<Transfer> transfers = {}) = 0;
};

class Worker {
 public:
  virtual ~Worker() = default;

  // Runs `task` on this worker's thread. Callable from any thread. Once the server has stopped,
  // tasks are destroyed without being run.
  virtual void Post(absl::AnyInvocable<void() &&> task) = 0;

  // Runs `ready` on this worker's thread whenever `fd` is readable.
  virtual void Watch(int fd, absl::AnyInvocable<void()> ready) = 0;
};

// Serves the calls of one worker, on its thread, and must not block.
class Handler {
 public:
  virtual ~Handler() = default;
  virtual void Handle(std::unique_ptr<Exchange> exchange) = 0;

  // Called before the worker waits: the time to submit what `Handle` has gathered.
  virtual void Flush() {}
};

struct ServerOptions {
  // "auto" takes an RDMA provider if `host` has one, and else tcp. Naming one that is not there is
  // an error.
  std::string provider = "auto";
  std::string host = "127.0.0.1";
  uint16_t port = 0;     // 0 for any.
  unsigned workers = 1;  // The first has `port`. Each of the others takes a free one.

  // A call counts its data against its worker's bounds from when it is handled until the last of
  // its bytes is sent. Calls beyond them wait their turn, so the bounds also limit a handler's
  // buffers.
  size_t max_bytes = size_t{192} << 20;
  size_t max_bytes_per_peer = size_t{24} << 20;
};

class Server {
 public:
  // Called once for each worker, on its thread. The handler is destroyed on that thread too.
  using HandlerFactory = std::function<std::unique_ptr<Handler>(Worker&)>;

  // Binds the address. EADDRINUSE if it is taken.
  static absl::StatusOr<std::unique_ptr<Server>> Open(const ServerOptions& options);

  virtual ~Server() = default;  // Stops.

  virtual void Start(HandlerFactory make_handler) = 0;

  // Ends the workers' threads and destroys the handlers. `Worker::Post` stays callable, and
  // exchanges can still be destroyed, on any thread, until the server is.
  virtual void Stop() = 0;

  virtual const std::vector<Address>& addresses() const = 0;  // One for each worker.
  const Address& address() const { return addresses().front(); }

  // As Caller::Allocate. Thread-safe. On a worker's thread it draws on that worker's own memory.
  virtual absl::StatusOr<std::shared_ptr<Buffer>> Allocate(size_t size) = 0;
};

// An IP address of this machine on which `provider` can serve, where "auto" means any RDMA
// provider. ENODEV if there is none.
absl::StatusOr<std::string> FindRdmaHost(std::string_view provider);

}  // namespace millrace::fabric
