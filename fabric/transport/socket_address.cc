#include "fabric/transport/socket_address.h"

#include <arpa/inet.h>
#include <netdb.h>
#include <sys/socket.h>

#include <array>
#include <cstring>
#include <memory>

#include "absl/strings/str_cat.h"
#include "common/error.h"
#include "common/text.h"
#include "common/unique_fd.h"

namespace millrace::fabric {

absl::StatusOr<SocketAddress> SocketAddress::Resolve(const std::string& host) {
  addrinfo hints{};
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* found = nullptr;
  if (const int code = getaddrinfo(host.c_str(), nullptr, &hints, &found); code != 0) {
    return Error(EINVAL, absl::StrCat("cannot resolve ", Quote(host), ": ", gai_strerror(code)));
  }
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> list(found, &freeaddrinfo);

  // A caller reaches peers of one family only, so a name that has both always means IPv4.
  std::optional<SocketAddress> best;
  for (const addrinfo* entry = found; entry != nullptr; entry = entry->ai_next) {
    const auto address = FromBytes({reinterpret_cast<char*>(entry->ai_addr), entry->ai_addrlen});
    if (address && (!best || (best->is_v6() && !address->is_v6()))) best = address;
  }
  if (!best) return Error(EINVAL, absl::StrCat(Quote(host), " has no IP address"));
  return *best;
}

std::optional<SocketAddress> SocketAddress::FromBytes(std::string_view bytes) {
  if (bytes.size() != sizeof(sockaddr_in) && bytes.size() != sizeof(sockaddr_in6)) {
    return std::nullopt;
  }
  SocketAddress result;
  std::memcpy(&result.address_, bytes.data(), bytes.size());
  const int family = bytes.size() == sizeof(sockaddr_in) ? AF_INET : AF_INET6;
  if (result.address_.any.sa_family != family) return std::nullopt;
  return result;
}

absl::StatusOr<SocketAddress> SocketAddress::Source() const {
  SocketAddress target = *this;
  target.set_port(1);  // Routing needs one, and any will do.
  SocketAddress source;
  socklen_t size = sizeof source.address_;
  const UniqueFd fd(socket(address_.any.sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  if (!fd || connect(fd.get(), &target.address_.any, bytes().size()) != 0 ||
      getsockname(fd.get(), &source.address_.any, &size) != 0) {
    return SystemError(absl::StrCat("finding the interface that leads to ", host()));
  }
  source.set_port(0);
  return source;
}

std::string_view SocketAddress::bytes() const {
  return {reinterpret_cast<const char*>(&address_),
          is_v6() ? sizeof(sockaddr_in6) : sizeof(sockaddr_in)};
}

std::string SocketAddress::host() const {
  std::array<char, INET6_ADDRSTRLEN> text{};
  if (is_v6()) return inet_ntop(AF_INET6, &address_.v6.sin6_addr, text.data(), text.size());
  return inet_ntop(AF_INET, &address_.v4.sin_addr, text.data(), text.size());
}

void SocketAddress::set_port(uint16_t port) {
  (is_v6() ? address_.v6.sin6_port : address_.v4.sin_port) = htons(port);
}

bool SocketAddress::IsLoopback() const {
  return is_v6() ? IN6_IS_ADDR_LOOPBACK(&address_.v6.sin6_addr)
                 : ntohl(address_.v4.sin_addr.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
}

bool SocketAddress::IsWildcard() const {
  return is_v6() ? IN6_IS_ADDR_UNSPECIFIED(&address_.v6.sin6_addr)
                 : address_.v4.sin_addr.s_addr == INADDR_ANY;
}

}  // namespace millrace::fabric
