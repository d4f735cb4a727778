#include "metad/net/listener.h"

#include <netdb.h>
#include <netinet/in.h>
#include <poll.h>
#include <pthread.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include <array>
#include <deque>

#include "absl/time/clock.h"
#include "common/error.h"
#include "common/message_socket.h"

namespace millrace::metad {
namespace {

// Of connections that have yet to say what they are. The oldest makes room for a new one.
constexpr size_t kMaxStrangers = 1024;

// The port lies at the same place in both families' addresses.
in_port_t& PortIn(void* address) { return static_cast<sockaddr_in*>(address)->sin_port; }

void WakeAt(int socket, int bytes) {
  setsockopt(socket, SOL_SOCKET, SO_RCVLOWAT, &bytes, sizeof bytes);
}

void AcceptSome(int listening, std::deque<UniqueFd>& strangers) {
  for (size_t count = 0; count < kMaxStrangers / 4; ++count) {
    UniqueFd socket(accept4(listening, nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
    if (!socket) {
      if (errno != EAGAIN) absl::SleepFor(absl::Milliseconds(20));  // Descriptors may come back.
      return;
    }
    TuneConnection(socket.get());
    WakeAt(socket.get(), kSessionPreamble.size());
    strangers.push_back(std::move(socket));
    if (strangers.size() > kMaxStrangers) strangers.pop_front();
  }
}

void HandOver(UniqueFd socket, const Listener::Taker& take) {
  using Kind = Listener::Kind;
  std::array<char, kSessionPreamble.size()> start{};
  if (recv(socket.get(), start.data(), start.size(), MSG_PEEK) != std::ssize(start)) return;
  WakeAt(socket.get(), 1);
  const std::string_view preamble(start.data(), start.size());
  if (preamble != kSessionPreamble && preamble != kTlsSessionPreamble) {
    take(Kind::kOther, std::move(socket));
  } else if (recv(socket.get(), start.data(), start.size(), 0) == std::ssize(start)) {
    take(preamble == kSessionPreamble ? Kind::kSession : Kind::kTlsSession, std::move(socket));
  }
}

}  // namespace

absl::StatusOr<std::unique_ptr<Listener>> Listener::Open(const HostPort& address) {
  const std::string what = "cannot listen on " + address.ToString();
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(address.host.c_str(), nullptr, &hints, &found)) {
    return WithContext(Error(EADDRNOTAVAIL, gai_strerror(error)), what);
  }
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> owner(found, &freeaddrinfo);
  std::unique_ptr<Listener> listener(new Listener);
  listener->port_ = address.port;
  absl::Status failure;
  for (addrinfo* at = found; at != nullptr; at = at->ai_next) {
    UniqueFd fd(socket(at->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
    const int on = 1;
    PortIn(at->ai_addr) = htons(listener->port_);
    if (fd && setsockopt(fd.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) == 0 &&
        bind(fd.get(), at->ai_addr, at->ai_addrlen) == 0 && listen(fd.get(), SOMAXCONN) == 0 &&
        getsockname(fd.get(), at->ai_addr, &at->ai_addrlen) == 0) {
      listener->port_ = ntohs(PortIn(at->ai_addr));
      listener->sockets_.push_back(std::move(fd));
      continue;
    }
    failure = SystemError(what);
    if (ErrnoOf(failure) == EADDRINUSE) return failure;
  }
  if (listener->sockets_.empty()) return failure;
  listener->stop_ = UniqueFd(eventfd(0, EFD_CLOEXEC));
  if (!listener->stop_) return SystemError(what);
  return listener;
}

Listener::~Listener() {
  if (!thread_.joinable()) return;
  eventfd_write(stop_.get(), 1);
  thread_.join();
}

void Listener::Serve(Taker take) { thread_ = std::thread(&Listener::Run, this, std::move(take)); }

void Listener::Run(const Taker& take) {
  pthread_setname_np(pthread_self(), "listener");
  std::deque<UniqueFd> strangers;
  while (true) {
    std::vector<pollfd> events = {{.fd = stop_.get(), .events = POLLIN}};
    for (const UniqueFd& socket : strangers) events.push_back({socket.get(), POLLIN});
    for (const UniqueFd& socket : sockets_) events.push_back({socket.get(), POLLIN});
    poll(events.data(), events.size(), -1);
    auto event = events.begin();
    if (event->revents != 0) return;
    for (UniqueFd& socket : strangers) {
      if ((++event)->revents != 0) HandOver(std::move(socket), take);
    }
    std::erase_if(strangers, [](const UniqueFd& socket) { return !socket; });
    for (const UniqueFd& socket : sockets_) {
      if ((++event)->revents != 0) AcceptSome(socket.get(), strangers);
    }
  }
}

}  // namespace millrace::metad
