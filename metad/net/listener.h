// metad's port. It tells by a connection's first bytes whether it is a client's session or gRPC.
#pragma once

#include <functional>
#include <memory>
#include <thread>
#include <vector>

#include "absl/status/statusor.h"
#include "common/host_port.h"
#include "common/unique_fd.h"

namespace millrace::metad {

class Listener {
 public:
  enum class Kind : uint8_t { kSession, kTlsSession, kOther };
  using Taker = std::function<void(Kind, UniqueFd)>;

  // Takes the port, on each of the host's addresses. Connections wait until `Serve` is called.
  static absl::StatusOr<std::unique_ptr<Listener>> Open(const HostPort& address);
  ~Listener();

  uint16_t port() const { return port_; }

  // A session comes without its preamble, and any other connection untouched.
  void Serve(Taker take);

 private:
  Listener() = default;
  void Run(const Taker& take);

  std::vector<UniqueFd> sockets_;
  uint16_t port_ = 0;
  UniqueFd stop_;
  std::thread thread_;
};

}  // namespace millrace::metad
