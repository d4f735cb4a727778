#include "cli/node/addresses.h"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <netdb.h>
#include <sys/socket.h>

#include <array>
#include <map>
#include <memory>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "cli/command.h"
#include "common/config/spelling.h"
#include "common/error.h"
#include "common/text.h"
#include "common/unique_fd.h"
#include "fabric/server.h"

namespace millrace::cli {
namespace {

// Empty unless it is an IP address that means the same on every link.
std::string NumericHost(const sockaddr* address) {
  std::array<char, INET6_ADDRSTRLEN> text{};
  if (address != nullptr && address->sa_family == AF_INET) {
    const in_addr& v4 = reinterpret_cast<const sockaddr_in*>(address)->sin_addr;
    inet_ntop(AF_INET, &v4, text.data(), text.size());
  } else if (address != nullptr && address->sa_family == AF_INET6) {
    const in6_addr& v6 = reinterpret_cast<const sockaddr_in6*>(address)->sin6_addr;
    if (!IN6_IS_ADDR_LINKLOCAL(&v6)) inet_ntop(AF_INET6, &v6, text.data(), text.size());
  }
  return text.data();
}

// Sends nothing to `peer`.
absl::StatusOr<std::string> SourceTowards(const HostPort& peer) {
  const addrinfo hints{.ai_socktype = SOCK_DGRAM};
  addrinfo* found = nullptr;
  const std::string port = absl::StrCat(peer.port);
  if (const int code = getaddrinfo(peer.host.c_str(), port.c_str(), &hints, &found); code != 0) {
    return Error(EINVAL, absl::StrCat("cannot find ", Quote(peer.host), ": ", gai_strerror(code)));
  }
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> owner(found, freeaddrinfo);
  const addrinfo* best = found;
  while (best->ai_family != AF_INET && best->ai_next != nullptr) best = best->ai_next;

  const std::string failure = "no interface leads to " + peer.ToString();
  sockaddr_storage storage{};
  auto* const source = reinterpret_cast<sockaddr*>(&storage);
  socklen_t size = sizeof storage;
  const UniqueFd probe(socket(best->ai_family, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  if (!probe || connect(probe.get(), best->ai_addr, best->ai_addrlen) != 0 ||
      getsockname(probe.get(), source, &size) != 0) {
    return SystemError(failure);
  }
  std::string host = NumericHost(source);
  if (host.empty()) return Error(EADDRNOTAVAIL, failure);
  return host;
}

}  // namespace

absl::StatusOr<std::string> AddressOfInterface(const std::string& interface) {
  if (in6_addr parsed{}; inet_pton(AF_INET, interface.c_str(), &parsed) == 1 ||
                         inet_pton(AF_INET6, interface.c_str(), &parsed) == 1) {
    if (!IN6_IS_ADDR_UNSPECIFIED(&parsed)) return interface;
    return UsageError("--interface needs the one address by which clients reach this machine");
  }
  ifaddrs* found = nullptr;
  if (getifaddrs(&found) != 0) return SystemError("cannot list the network interfaces");
  const std::unique_ptr<ifaddrs, decltype(&freeifaddrs)> owner(found, freeifaddrs);
  std::map<std::string, std::string> hosts;  // The first of each. IPv4 comes before IPv6.
  for (const ifaddrs* entry = found; entry != nullptr; entry = entry->ifa_next) {
    std::string& host = hosts[entry->ifa_name];
    if (host.empty()) host = NumericHost(entry->ifa_addr);
  }
  if (const auto known = hosts.find(interface); known != hosts.end()) {
    if (!known->second.empty()) return known->second;
    return Error(EADDRNOTAVAIL, Quote(interface) + " has no IP address: give it one first");
  }
  std::vector<std::string> names;
  for (const auto& [name, host] : hosts) names.push_back(name);
  return Error(ENODEV, absl::StrCat("this machine has no interface ", Quote(interface),
                                    SuggestSpelling(interface, names), "; it has ",
                                    absl::StrJoin(names, ", ")));
}

absl::StatusOr<std::string> DefaultDataAddress(const HostPort& metad) {
  if (absl::StatusOr<std::string> card = fabric::FindRdmaHost("auto"); card.ok()) return card;
  constexpr std::string_view kRemedy = ". Name the network for data with --interface";
  if (MeansLoopbackOnlyHere(metad)) {
    return Error(EINVAL, absl::StrCat(Quote(metad.host), " means loopback on this machine, which ",
                                      "other nodes cannot reach", kRemedy));
  }
  absl::StatusOr<std::string> source = SourceTowards(metad);
  if (source.ok()) return source;
  return Error(ErrnoOf(source.status()), absl::StrCat(source.status().message(), kRemedy));
}

bool MeansLoopbackOnlyHere(const HostPort& address) {
  return !address.IsLoopback() &&
         HostPort{.host = SourceTowards(address).value_or("")}.IsLoopback();
}

}  // namespace millrace::cli
