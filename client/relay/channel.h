// Messages over a socket, between a process and its relay.
#pragma once

#include <condition_variable>
#include <mutex>
#include <string>
#include <thread>

#include "common/unique_fd.h"
#include "fabric/address.h"
#include "proto/relay.pb.h"

namespace millrace::client {

// What a relay is started with.
inline constexpr int kRelaySocket = 3;
inline constexpr int kRelayMemory = 4;

// Thread-safe, but for Receive. Both ends send while they handle what they have received, so
// sending never waits. What it holds is bounded by the calls that the two transports let be under
// way.
class Channel {
 public:
  explicit Channel(UniqueFd socket);
  ~Channel();

  void Send(const google::protobuf::MessageLite& message);

  // False at the end.
  bool Receive(google::protobuf::MessageLite& message);

  // Both ends see the end, even if a child has inherited the socket.
  void Shut();

 private:
  void SendBacklog();

  const UniqueFd socket_;
  std::string incoming_;

  std::mutex mutex_;  // Guards all below.
  std::condition_variable changed_;
  std::string backlog_;  // What the socket would not take at once.
  bool sending_ = false;
  bool stopping_ = false;
  std::thread sender_;
};

}  // namespace millrace::client
