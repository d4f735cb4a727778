// How peers are named on the fabric, and how much they can exchange at once.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

namespace millrace::fabric {

inline constexpr size_t kMaxMessageSize = size_t{24} << 10;  // Of a request or a reply.
inline constexpr size_t kMaxBufferSize = size_t{4} << 20;

struct Address {
  std::string provider;  // "tcp", "verbs" or "efa".
  std::string host;      // The IP address of the interface.
  uint16_t port = 0;
  std::string name;  // The provider's own form, which identifies the endpoint.

  bool operator==(const Address&) const = default;

  // Conversions to and from proto::FabricAddress. As templates they keep protobuf out of the
  // fabric.
  template <typename Proto>
  static Address FromProto(const Proto& proto) {
    return {proto.provider(), proto.host(), static_cast<uint16_t>(proto.port()), proto.name()};
  }
  template <typename Proto>
  void ToProto(Proto* proto) const {
    proto->set_provider(provider);
    proto->set_host(host);
    proto->set_port(port);
    proto->set_name(name);
  }
};

}  // namespace millrace::fabric
