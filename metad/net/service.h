// metad on the network: clients' sessions on lanes, and gRPC for targets and administrators.
#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "common/host_port.h"

namespace millrace::metad {

class Core;

class Service {
 public:
  // Takes the port. Until `Serve` is called, connections wait.
  static absl::StatusOr<std::unique_ptr<Service>> Listen(const HostPort& address);

  // Breaks all connections, and returns when no handler is running.
  virtual ~Service() = default;

  virtual uint16_t port() const = 0;

  // `core` must outlive this.
  virtual absl::Status Serve(Core& core) = 0;
};

}  // namespace millrace::metad
