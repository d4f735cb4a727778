// One connection to metad. This is all that the client knows of sockets.
#pragma once

#include <atomic>
#include <functional>
#include <memory>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "common/host_port.h"

namespace millrace::proto {
class ClientMessage;
class ServerMessage;
}  // namespace millrace::proto

namespace millrace::client {

class Stream {
 public:
  // Called on the stream's own threads or in ReadUntil, and must not block. Messages come one at a
  // time, in order.
  class Listener {
   public:
    virtual ~Listener() = default;
    virtual void OnMessage(proto::ServerMessage& message) = 0;
    virtual void OnWritten() = 0;
    virtual void OnClosed(const absl::Status& why) = 0;  // Always the last call.
  };

  virtual ~Stream() = default;  // Only after OnClosed.

  // Gives whether it is done. If not, the next write may start after OnWritten. A stream that has
  // broken ignores this.
  virtual bool Write(proto::ClientMessage message) = 0;
  // Takes in messages on this thread until `done`, if it can, which spares two wake-ups.
  virtual void ReadUntil(const std::atomic<bool>& /*done*/, absl::Duration /*limit*/) {}

  virtual void Break() = 0;
};

using StreamOpener =
    std::function<std::unique_ptr<Stream>(const HostPort& metad, Stream::Listener&)>;

// Over TLS, unless the cluster's certificate is empty.
StreamOpener SocketStreams(std::string_view certificate);

}  // namespace millrace::client
