#include "common/host_port.h"

#include <arpa/inet.h>
#include <netinet/in.h>

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "common/error.h"
#include "common/text.h"

namespace millrace {

absl::StatusOr<HostPort> HostPort::Parse(std::string_view text) {
  const size_t colon = text.rfind(':');
  std::string_view host = text.substr(0, colon);
  const bool bracketed = host.starts_with('[') && host.ends_with(']');
  if (bracketed) host = host.substr(1, host.size() - 2);
  const auto allowed = [&](char c) {
    return absl::ascii_isalnum(c) || absl::StrContains(bracketed ? ".:%" : ".-_", c);
  };
  uint32_t port = 0;
  if (colon == std::string_view::npos || host.empty() || !std::ranges::all_of(host, allowed) ||
      !std::ranges::all_of(text.substr(colon + 1), absl::ascii_isdigit) ||
      !absl::SimpleAtoi(text.substr(colon + 1), &port) || port > UINT16_MAX) {
    return Error(EINVAL, Quote(text) + " is not an address: write HOST:PORT, as in 127.0.0.1:7700");
  }
  return HostPort{.host = std::string(host), .port = static_cast<uint16_t>(port)};
}

std::string HostPort::ToString() const {
  return absl::StrContains(host, ':') ? absl::StrCat("[", host, "]:", port)
                                      : absl::StrCat(host, ":", port);
}

std::string AddressOrNothing(std::string_view text) {
  constexpr size_t kLongest = 300;
  return std::string(text.size() <= kLongest && HostPort::Parse(text).ok() ? text : "");
}

bool HostPort::IsLoopback() const {
  in_addr v4{};
  in6_addr v6{};
  if (inet_pton(AF_INET, host.c_str(), &v4) == 1) return ntohl(v4.s_addr) >> 24 == IN_LOOPBACKNET;
  if (inet_pton(AF_INET6, host.c_str(), &v6) == 1) return IN6_IS_ADDR_LOOPBACK(&v6);
  return host == "localhost";
}

}  // namespace millrace
