#include "common/message_socket.h"

#include <google/protobuf/message_lite.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <algorithm>
#include <bit>
#include <cstring>

#include "common/error.h"
#include "common/limits.h"

namespace millrace {
namespace {

static_assert(std::endian::native == std::endian::little);
using FrameLength = uint32_t;

constexpr size_t kLeastRoom = 16 * kKiB;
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
}

absl::StatusOr<bool> MessageSocket::Flush() {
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

bool MessageSocket::HasMessage() const {
  return NextFrameSize().value_or(SIZE_MAX) <= end_ - begin_;
}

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

absl::StatusOr<std::optional<std::string_view>> MessageSocket::Receive() {
  while (!HasMessage()) {
    if (NextFrameSize() > sizeof(FrameLength) + kMaxMessageBytes) {
      return Error(EMSGSIZE, "a message is larger than 16 MiB");
    }
    MakeRoom();
    const ssize_t count = recv(fd(), &incoming_[end_], incoming_.size() - end_, MSG_DONTWAIT);
    if (count == 0) return Error(ECONNRESET, "the connection was closed");
    if (count < 0 && errno == EAGAIN) return std::nullopt;
    if (count < 0) return Error(errno);
    end_ += count;
  }
  const std::string_view frame(&incoming_[begin_], NextFrameSize().value_or(0));
  begin_ += frame.size();
  return frame.substr(sizeof(FrameLength));
}

}  // namespace millrace
