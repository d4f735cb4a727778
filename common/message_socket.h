// Protobuf messages on a TCP connection, as a client's session with metad carries them.
//
// The client first sends kSessionPreamble, by which metad tells it from gRPC on the same port. Each
// message is then its length, in four little-endian bytes, and its bytes.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "common/unique_fd.h"

namespace google::protobuf {
class MessageLite;
}  // namespace google::protobuf

namespace millrace {

inline constexpr std::string_view kSessionPreamble = "MILL";

// Sends small messages at once, and notices in the end if the peer's machine has vanished.
void TuneConnection(int socket);

// Never waits. One thread at a time may send, and one may receive.
class MessageSocket {
 public:
  // What is in `unsent` precedes the first message.
  explicit MessageSocket(UniqueFd socket, std::string_view unsent = {})
      : socket_(std::move(socket)), outgoing_(unsent) {}

  int fd() const { return socket_.get(); }

  void Queue(const google::protobuf::MessageLite& message);
  // Whether all that was queued has been sent. If not, call it again when the socket is writable.
  absl::StatusOr<bool> Flush();

  // The next message, which is valid until the next call, or nothing if it has not all arrived.
  // ECONNRESET at the end of the stream, and EMSGSIZE past kMaxMessageBytes.
  absl::StatusOr<std::optional<std::string_view>> Receive();
  // Whether Receive has more to give even if the socket is not readable.
  bool HasMessage() const;

 private:
  std::optional<size_t> NextFrameSize() const;
  void MakeRoom();

  const UniqueFd socket_;
  std::string outgoing_;
  size_t sent_ = 0;
  std::string incoming_;  // What has arrived and has not been given is [begin_, end_).
  size_t begin_ = 0;
  size_t end_ = 0;
};

}  // namespace millrace
