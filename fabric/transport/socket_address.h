// An IP address and a port, which is also how tcp and verbs name an endpoint.
#pragma once

#include <netinet/in.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace millrace::fabric {

class SocketAddress {
 public:
  static absl::StatusOr<SocketAddress> Resolve(const std::string& host);

  // Nothing unless `bytes` are exactly a sockaddr_in or a sockaddr_in6.
  static std::optional<SocketAddress> FromBytes(std::string_view bytes);

  // The address of this machine from which this one is reached. Sends nothing.
  absl::StatusOr<SocketAddress> Source() const;

  std::string_view bytes() const;
  std::string host() const;
  uint16_t port() const { return ntohs(is_v6() ? address_.v6.sin6_port : address_.v4.sin_port); }
  void set_port(uint16_t port);

  bool is_v6() const { return address_.any.sa_family == AF_INET6; }
  bool IsLoopback() const;
  bool IsWildcard() const;

 private:
  union {
    sockaddr_in6 v6;
    sockaddr_in v4;
    sockaddr any;
  } address_{};
};

}  // namespace millrace::fabric
