// Network addresses, as configuration and flags spell them.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace millrace {

struct HostPort {
  // "HOST:PORT", with an IPv6 address in brackets.
  static absl::StatusOr<HostPort> Parse(std::string_view text);

  std::string ToString() const;
  bool IsLoopback() const;  // Judged by its spelling, with no look-up.

  std::string host;
  uint16_t port = 0;
};

// `text` if it is HOST:PORT of a sensible length, and otherwise an empty string.
std::string AddressOrNothing(std::string_view text);

}  // namespace millrace
