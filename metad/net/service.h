// metad on the network: clients' sessions on lanes, and gRPC for targets and administrators.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "common/host_port.h"
#include "common/trust/keys.h"

namespace millrace::metad {

class Core;
class Seat;

// Whom the network reaches.
struct Host {
  std::string cluster;
  std::string name;
  std::string metrics;  // The address of its endpoint.
  std::optional<ClusterKey> key;
  Seat* seat = nullptr;  // Null without etcd.
  Core* core = nullptr;  // Null in a standby, which hangs up on clients.
};

class Service {
 public:
  // Takes the port. Until `Serve` is called, connections wait.
  static absl::StatusOr<std::unique_ptr<Service>> Listen(const HostPort& address);

  // Breaks all connections, and returns when no handler is running.
  virtual ~Service() = default;

  virtual uint16_t port() const = 0;

  // Does the same to the previous host, even if it fails. What this one points at must last until
  // the next.
  virtual absl::Status Serve(const Host& host) = 0;
};

}  // namespace millrace::metad
