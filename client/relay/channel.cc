#include "client/relay/channel.h"

#include <sys/socket.h>

#include <cstring>
#include <utility>

namespace millrace::client {
namespace {

using Length = uint32_t;

// Gives what is left: with MSG_DONTWAIT, what there is no room for. A dead peer takes everything.
std::string_view SendSome(int socket, std::string_view bytes, int flags) {
  while (!bytes.empty()) {
    const ssize_t sent = send(socket, bytes.data(), bytes.size(), flags | MSG_NOSIGNAL);
    if (sent >= 0) bytes.remove_prefix(sent);
    if (sent < 0 && errno != EINTR) return errno == EAGAIN ? bytes : "";
  }
  return bytes;
}

bool ReceiveAll(int socket, std::span<char> buffer) {
  while (!buffer.empty()) {
    const ssize_t count = recv(socket, buffer.data(), buffer.size(), 0);
    if (count == 0 || (count < 0 && errno != EINTR)) return false;
    if (count > 0) buffer = buffer.subspan(count);
  }
  return true;
}

}  // namespace

Channel::Channel(UniqueFd socket)
    : socket_(std::move(socket)), sender_([this] { SendBacklog(); }) {}

Channel::~Channel() {
  Shut();
  sender_.join();
}

void Channel::Shut() {
  shutdown(socket_.get(), SHUT_RDWR);
  const std::scoped_lock lock(mutex_);
  stopping_ = true;
  changed_.notify_all();
}

void Channel::Send(const google::protobuf::MessageLite& message) {
  std::string frame(sizeof(Length), '\0');
  message.AppendToString(&frame);
  const Length length = frame.size() - sizeof(Length);
  std::memcpy(frame.data(), &length, sizeof(length));

  const std::scoped_lock lock(mutex_);
  if (stopping_) return;
  backlog_ += sending_ || !backlog_.empty() ? std::string_view(frame)
                                            : SendSome(socket_.get(), frame, MSG_DONTWAIT);
  if (!backlog_.empty()) changed_.notify_all();
}

void Channel::SendBacklog() {
  std::unique_lock lock(mutex_);
  while (true) {
    changed_.wait(lock, [&] { return stopping_ || !backlog_.empty(); });
    if (stopping_) return;
    const std::string bytes = std::exchange(backlog_, {});
    sending_ = true;
    lock.unlock();
    SendSome(socket_.get(), bytes, 0);
    lock.lock();
    sending_ = false;
  }
}

bool Channel::Receive(google::protobuf::MessageLite& message) {
  Length length = 0;
  if (!ReceiveAll(socket_.get(), {reinterpret_cast<char*>(&length), sizeof(length)})) return false;
  incoming_.resize(length);
  return ReceiveAll(socket_.get(), incoming_) && message.ParseFromString(incoming_);
}

}  // namespace millrace::client
