// Protobuf messages on a TCP connection, as a client's session with metad carries them.
//
// The client first sends a preamble, by which metad tells it from gRPC on the same port, and which
// says whether TLS follows. Each message is its length, in four little-endian bytes, and its bytes.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "common/limits.h"
#include "common/trust/tls.h"
#include "common/unique_fd.h"

namespace google::protobuf {
class MessageLite;
}  // namespace google::protobuf

namespace millrace {

inline constexpr std::string_view kSessionPreamble = "MILL";
inline constexpr std::string_view kTlsSessionPreamble = "MILS";

// Sends small messages at once, and notices in the end if the peer's machine has vanished.
void TuneConnection(int socket);

// Never waits. One thread at a time may send, and one may receive.
class MessageSocket {
 public:
  // What is in `unsent` precedes the first message.
  explicit MessageSocket(UniqueFd socket, std::string_view unsent = {})
      : socket_(std::move(socket)), outgoing_(unsent) {}

  // Call it before anything else. Nothing may be queued until the handshake is over, which Receive
  // carries out along the way, and ShakeHands does for a client.
  void Encrypt(const TlsContext& context) { tls_.emplace(context); }
  // Sends the preamble, and waits for the handshake. It gives up when `cancel` is readable.
  absl::Status ShakeHands(absl::Duration patience, int cancel = -1);
  bool CanQueue() const { return !tls_ || tls_->IsEstablished(); }

  int fd() const { return socket_.get(); }

  void Queue(const google::protobuf::MessageLite& message);
  // Whether all that was queued has been sent. If not, call it again when the socket is writable.
  absl::StatusOr<bool> Flush();

  // The next message, which is valid until the next call, or nothing if it has not all arrived.
  // ECONNRESET at the end of the stream, and EMSGSIZE past the limit.
  absl::StatusOr<std::optional<std::string_view>> Receive(size_t limit = kMaxMessageBytes);
  size_t bytes_awaited() const { return NextFrameSize().value_or(0); }  // Of one that is under way.
  // Whether Receive may have more to give even if the socket is not readable.
  bool HasMessage() const;

 private:
  std::optional<size_t> NextFrameSize() const;
  bool HasFrame() const { return NextFrameSize().value_or(SIZE_MAX) <= end_ - begin_; }
  void MakeRoom();
  // These give 0 if nothing has arrived.
  absl::StatusOr<size_t> ReadSocket(std::span<char> buffer) const;
  absl::StatusOr<size_t> ReadDecrypted(std::span<char> buffer);

  const UniqueFd socket_;
  std::optional<Tls> tls_;
  size_t fruitless_bytes_ = 0;  // Fed to it beyond what the bytes that it gave account for.
  absl::Status sealing_;        // A failure to encrypt, for Flush to report.
  std::string outgoing_;
  size_t sent_ = 0;
  std::string incoming_;  // What has arrived and has not been given is [begin_, end_).
  size_t begin_ = 0;
  size_t end_ = 0;
};

}  // namespace millrace
