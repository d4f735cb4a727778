// The stream to metad, on a TCP connection. Writes leave on their caller's thread. A thread of the
// stream's own connects and reads, except while a caller reads for itself.
#include <fcntl.h>
#include <netdb.h>
#include <poll.h>
#include <pthread.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include <array>
#include <mutex>
#include <optional>
#include <thread>

#include "client/metadata/stream.h"
#include "common/clock.h"
#include "common/error.h"
#include "common/message_socket.h"
#include "common/spinner.h"
#include "proto/session.pb.h"

namespace millrace::client {
namespace {

constexpr int kConnectMillis = 5000;
constexpr absl::Duration kSleepToRead = absl::Milliseconds(2);

absl::Status StreamBroken() { return Error(ECONNRESET, "the connection was given up"); }

// Gives up as soon as `cancel` is readable.
absl::StatusOr<UniqueFd> ConnectTo(const addrinfo& address, int cancel) {
  UniqueFd fd(socket(address.ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  if (!fd) return Error(errno);
  if (connect(fd.get(), address.ai_addr, address.ai_addrlen) != 0 && errno != EINPROGRESS) {
    return Error(errno);
  }
  std::array<pollfd, 2> events = {{{fd.get(), POLLOUT}, {cancel, POLLIN}}};
  if (TEMP_FAILURE_RETRY(poll(events.data(), events.size(), kConnectMillis)) <= 0) {
    return Error(ETIMEDOUT);
  }
  if (events[1].revents != 0) return StreamBroken();
  int error = 0;
  socklen_t size = sizeof error;
  getsockopt(fd.get(), SOL_SOCKET, SO_ERROR, &error, &size);
  if (error != 0) return Error(error);
  TuneConnection(fd.get());
  return fd;
}

absl::StatusOr<UniqueFd> ConnectTo(const HostPort& metad, int cancel) {
  const addrinfo hints{.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  const std::string port = std::to_string(metad.port);
  if (const int error = getaddrinfo(metad.host.c_str(), port.c_str(), &hints, &found)) {
    return Error(EHOSTUNREACH, gai_strerror(error));
  }
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> owner(found, &freeaddrinfo);
  absl::StatusOr<UniqueFd> fd = ConnectTo(*found, cancel);
  for (const addrinfo* at = found->ai_next; !fd.ok() && at != nullptr; at = at->ai_next) {
    fd = ConnectTo(*at, cancel);
  }
  return fd;
}

using MaybeTls = std::optional<absl::StatusOr<TlsContext>>;

class SocketStream final : public Stream {
 public:
  SocketStream(const HostPort& metad, MaybeTls tls, Listener& listener)
      : tls_(std::move(tls)), listener_(listener), thread_(&SocketStream::Run, this, metad) {}

  ~SocketStream() override { thread_.join(); }

  bool Write(proto::ClientMessage message) override {
    const std::scoped_lock lock(writing_);
    if (socket_ == nullptr) {
      greeting_ = std::move(message);
      return false;
    }
    socket_->Queue(message);
    return Send();
  }

  void Break() override { eventfd_write(broken_.get(), 1); }

  void ReadUntil(const std::atomic<bool>& done, absl::Duration limit) override {
    const std::unique_lock lock(reading_, std::try_to_lock);
    if (!lock || !open_) return;
    Watch(EPOLL_CTL_MOD, socket_->fd(), 0);
    const absl::Time end = Clock::Real().Now() + limit;
    while (Deliver() && !done) {
      const absl::Time now = Clock::Real().Now();
      if (now >= end) break;
      if (spinner_.Spin(now)) continue;
      pollfd readable{.fd = socket_->fd(), .events = POLLIN};
      const timespec left = absl::ToTimespec(end - now + kSleepToRead);
      ppoll(&readable, 1, &left, nullptr);
    }
    Watch(EPOLL_CTL_MOD, socket_->fd(), EPOLLIN);
  }

 private:
  bool Watch(int operation, int fd, uint32_t events) const {
    epoll_event event{.events = events, .data = {.fd = fd}};
    return epoll_ctl(epoll_.get(), operation, fd, &event) == 0;
  }

  // Whether all is sent. A failure is left for reading to meet. Needs writing_.
  bool Send() {
    const absl::StatusOr<bool> sent = socket_->Flush();
    if (sent.ok() && !*sent) Watch(EPOLL_CTL_MOD, for_writing_.get(), EPOLLOUT | EPOLLONESHOT);
    if (!sent.ok()) shutdown(socket_->fd(), SHUT_RD);
    return sent.value_or(false);
  }

  // Hands on the messages that have arrived, and gives whether more can. Needs reading_.
  bool Deliver() {
    do {
      const absl::StatusOr<std::optional<std::string_view>> bytes = socket_->Receive();
      if (bytes.ok() && !bytes->has_value()) return true;
      proto::ServerMessage message;
      if (!bytes.ok() || !message.ParseFromString(bytes->value_or(""))) {
        failure_ = bytes.ok() ? Error(EBADMSG, "its message is malformed") : bytes.status();
        open_ = false;
        Break();
        return false;
      }
      listener_.OnMessage(message);
    } while (socket_->HasMessage());
    return true;
  }

  absl::Status Open(const HostPort& metad) {
    ASSIGN_OR_RETURN(UniqueFd fd, ConnectTo(metad, broken_.get()));
    auto socket = std::make_unique<MessageSocket>(std::move(fd),
                                                  tls_ ? kTlsSessionPreamble : kSessionPreamble);
    if (tls_) {
      RETURN_IF_ERROR(tls_->status());
      socket->Encrypt(**tls_);
      RETURN_IF_ERROR(socket->ShakeHands(absl::Milliseconds(kConnectMillis), broken_.get()));
    }
    for_writing_ = UniqueFd(fcntl(socket->fd(), F_DUPFD_CLOEXEC, 0));
    const std::scoped_lock lock(reading_, writing_);
    if (!Watch(EPOLL_CTL_ADD, broken_.get(), EPOLLIN) ||
        !Watch(EPOLL_CTL_ADD, socket->fd(), EPOLLIN) ||
        !Watch(EPOLL_CTL_ADD, for_writing_.get(), EPOLLONESHOT | (greeting_ ? EPOLLOUT : 0U))) {
      return Error(errno);
    }
    socket_ = std::move(socket);
    if (greeting_) socket_->Queue(*greeting_);
    open_ = true;
    return absl::OkStatus();
  }

  absl::Status Serve() {
    for (epoll_event event{}; event.data.fd != broken_.get() || event.events == 0;) {
      if (epoll_wait(epoll_.get(), &event, 1, -1) != 1) continue;
      if (event.data.fd == socket_->fd()) {
        const std::scoped_lock lock(reading_);
        if (open_) Deliver();
      } else if (event.data.fd == for_writing_.get() &&
                 (event.events & (EPOLLERR | EPOLLHUP)) == 0) {
        std::unique_lock lock(writing_);
        const bool written = Send();
        lock.unlock();
        if (written) listener_.OnWritten();
      }
    }
    const std::scoped_lock lock(reading_);
    open_ = false;
    shutdown(socket_->fd(), SHUT_RDWR);  // A forked child may have the descriptor too.
    return failure_;
  }

  void Run(const HostPort& metad) {
    pthread_setname_np(pthread_self(), "metad-stream");
    const absl::Status opened = epoll_ && broken_ ? Open(metad) : Error(EMFILE);
    if (ErrnoOf(opened) == EACCES) return listener_.OnClosed(opened);
    listener_.OnClosed(Error(ECONNRESET, (opened.ok() ? Serve() : opened).message()));
  }

  const MaybeTls tls_;
  Listener& listener_;
  const UniqueFd epoll_{epoll_create1(EPOLL_CLOEXEC)};
  const UniqueFd broken_{eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)};
  UniqueFd for_writing_;  // The socket again, so that its two directions are watched apart.

  std::mutex reading_;  // Taken before writing_.
  std::mutex writing_;
  std::unique_ptr<MessageSocket> socket_;         // Set under both. Each guards one direction.
  std::optional<proto::ClientMessage> greeting_;  // Guarded by writing_. Until there is a socket.
  Spinner spinner_;                               // Guarded by reading_.
  bool open_ = false;                             // Guarded by reading_.
  absl::Status failure_ = StreamBroken();         // Guarded by reading_.
  std::thread thread_;
};

}  // namespace

StreamOpener SocketStreams(std::string_view certificate) {
  MaybeTls tls;
  if (!certificate.empty()) tls = TlsContext::ForClient(certificate);
  return [tls](const HostPort& metad, Stream::Listener& listener) {
    return std::make_unique<SocketStream>(metad, tls, listener);
  };
}

}  // namespace millrace::client
