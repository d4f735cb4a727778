#include "common/message_socket.h"

#include <google/protobuf/message_lite.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "common/clock.h"
#include "common/error.h"
#include "common/limits.h"
#include "common/text.h"

namespace millrace {
namespace {

static_assert(std::endian::native == std::endian::little);
using FrameLength = uint32_t;

constexpr size_t kLeastRoom = 16 * kKiB;
constexpr size_t kFeed = 32 * kKiB;  // OpenSSL keeps a buffer of the most that it was ever fed.
// TLS has records that carry no bytes, with which a stranger could keep a thread reading for ever.
constexpr size_t kMostFruitless = 64 * kKiB;
constexpr size_t kMostOverhead = 8;  // For each byte, even in a record with one empty message.
// A buffer that has grown beyond this is given back, so that an idle connection costs little.
constexpr size_t kMostKept = 256 * kKiB;

}  // namespace

void TuneConnection(int socket) {
  const auto set = [socket](int level, int option, int value) {
    setsockopt(socket, level, option, &value, sizeof value);
  };
  set(IPPROTO_TCP, TCP_NODELAY, 1);
  set(SOL_SOCKET, SO_KEEPALIVE, 1);
  set(IPPROTO_TCP, TCP_KEEPIDLE, 60);
  set(IPPROTO_TCP, TCP_KEEPINTVL, 10);
}

void MessageSocket::Queue(const google::protobuf::MessageLite& message) {
  const FrameLength length = message.ByteSizeLong();
  const size_t start = outgoing_.size();
  outgoing_.resize(start + sizeof length + length);
  std::memcpy(&outgoing_[start], &length, sizeof length);
  message.SerializeWithCachedSizesToArray(
      reinterpret_cast<uint8_t*>(&outgoing_[start + sizeof length]));
  if (!tls_) return;
  const std::string frame = outgoing_.substr(start);
  outgoing_.resize(start);
  sealing_.Update(tls_->Write(frame, outgoing_));
}

absl::StatusOr<bool> MessageSocket::Flush() {
  RETURN_IF_ERROR(sealing_);
  while (sent_ < outgoing_.size()) {
    const ssize_t count =
        send(fd(), &outgoing_[sent_], outgoing_.size() - sent_, MSG_DONTWAIT | MSG_NOSIGNAL);
    if (count < 0) return errno == EAGAIN ? absl::StatusOr<bool>(false) : Error(errno);
    sent_ += count;
  }
  sent_ = 0;
  outgoing_.clear();
  if (outgoing_.capacity() > kMostKept) outgoing_.shrink_to_fit();
  return true;
}

std::optional<size_t> MessageSocket::NextFrameSize() const {
  FrameLength length = 0;
  if (end_ - begin_ < sizeof length) return std::nullopt;
  std::memcpy(&length, &incoming_[begin_], sizeof length);
  return sizeof length + length;
}

bool MessageSocket::HasMessage() const { return HasFrame() || (tls_ && tls_->HasUnread()); }

// It grows with what arrives, and not with what a length promises.
void MessageSocket::MakeRoom() {
  if (begin_ != 0) {
    std::memmove(incoming_.data(), &incoming_[begin_], end_ - begin_);
    end_ -= std::exchange(begin_, 0);
  }
  if (end_ == 0 && incoming_.size() > kMostKept) std::string().swap(incoming_);
  if (end_ < incoming_.size()) return;
  incoming_.resize(std::max(kLeastRoom, std::min(8 * end_, NextFrameSize().value_or(0))));
}

absl::StatusOr<size_t> MessageSocket::ReadSocket(std::span<char> buffer) const {
  const ssize_t count = recv(fd(), buffer.data(), buffer.size(), MSG_DONTWAIT);
  if (count == 0) return Error(ECONNRESET, "the connection was closed");
  if (count < 0 && errno != EAGAIN) return Error(errno);
  return std::max<ssize_t>(count, 0);
}

absl::StatusOr<size_t> MessageSocket::ReadDecrypted(std::span<char> buffer) {
  for (Tls& tls = *tls_;;) {
    if (tls.HasUnread() || !tls.IsEstablished()) {
      std::string reply;
      absl::StatusOr<size_t> count = tls.Read(buffer, reply);
      // A handshake is small, and the first thing that is sent, so the socket has room for it.
      if (!reply.empty() && send(fd(), reply.data(), reply.size(), MSG_DONTWAIT | MSG_NOSIGNAL) !=
                                std::ssize(reply)) {
        return Error(ECONNRESET, "the connection was closed");
      }
      fruitless_bytes_ -= std::min(fruitless_bytes_, kMostOverhead * count.value_or(0));
      if (count.value_or(1) != 0) return count;
      if (fruitless_bytes_ > kMostFruitless)
        return Error(EPROTO, "the peer talks, but says nothing");
    }
    ASSIGN_OR_RETURN(const size_t count, ReadSocket(buffer.first(std::min(buffer.size(), kFeed))));
    if (count == 0) return 0;
    tls.Feed(buffer.first(count));
    fruitless_bytes_ += count;
  }
}

absl::Status MessageSocket::ShakeHands(absl::Duration patience, int cancel) {
  ASSIGN_OR_RETURN(const bool sent, Flush());
  if (!sent) return Error(ENOBUFS);
  const absl::Time deadline = Clock::Real().Now() + patience;
  while (true) {
    RETURN_IF_ERROR(Receive(/*limit=*/0).status());  // metad never speaks first.
    if (CanQueue()) return absl::OkStatus();
    const int64_t left = absl::ToInt64Milliseconds(deadline - Clock::Real().Now());
    if (left <= 0) return Error(ETIMEDOUT);
    std::array<pollfd, 2> events = {{{fd(), POLLIN}, {cancel, POLLIN}}};
    poll(events.data(), events.size(), static_cast<int>(left));
    if (events[1].revents != 0) return Error(ECANCELED);
  }
}

absl::StatusOr<std::optional<std::string_view>> MessageSocket::Receive(size_t limit) {
  while (true) {
    if (NextFrameSize() > sizeof(FrameLength) + limit) {
      return Error(EMSGSIZE, "a message is larger than " + FormatSize(limit));
    }
    if (HasFrame()) break;
    MakeRoom();
    const std::span<char> room = std::span(incoming_).subspan(end_);
    ASSIGN_OR_RETURN(const size_t count, tls_ ? ReadDecrypted(room) : ReadSocket(room));
    if (count == 0) return std::nullopt;
    end_ += count;
  }
  const std::string_view frame(&incoming_[begin_], NextFrameSize().value_or(0));
  begin_ += frame.size();
  return frame.substr(sizeof(FrameLength));
}

}  // namespace millrace
