// What metad has yet to send on one client's stream.
//
// Adding never blocks and never sends, so it may be done under any lock. One write is in flight at
// a time, and whatever is added meanwhile shares the next message. When too much has piled up, the
// session stops taking requests until the client has caught up.
#pragma once

#include <deque>
#include <memory>
#include <mutex>

#include "absl/status/status.h"
#include "common/ids.h"
#include "metad/store/syncer.h"
#include "proto/session.pb.h"

namespace millrace::metad {

// The network's side of a stream. It reports to a Session, never from within these calls.
class Transport {
 public:
  virtual ~Transport() = default;

  virtual void StartRead() = 0;
  virtual void StartWrite(const proto::ServerMessage& message) = 0;  // It takes a copy.

  // The last call, made when no write is in flight.
  virtual void Finish() = 0;
};

// Thread-safe. It may outlive its transport, and drops what is added once it is closed.
class Outbox : public std::enable_shared_from_this<Outbox> {
 public:
  // With a `gate`, each message waits until it is safe to tell.
  Outbox(Transport& transport, Syncer* gate) : transport_(transport), gate_(gate) {}

  // Nothing is sent before this.
  void AddWelcome(proto::Welcome welcome);

  void AddResponse(proto::Response response);
  void AddRecall(uint64_t id, InodeId lease);
  void AddRenewal(proto::Renewal renewal);
  void AddUnlocked(InodeId inode);

  // Starts sending what has been added.
  void Flush();

  // The write has ended. Returns true if that ends a pause.
  bool OnWritten(bool ok);

  // If too much is queued, begins a pause and returns true.
  bool PauseIfCongested();

  // Asks for the client's next message.
  void Read();

  // Ends the stream once it has sent what is queued, and `error` if there is one.
  void Close(const absl::Status& error);

  // Ends the stream without a word.
  void Break();

 private:
  enum class State : uint8_t { kGreeting, kOpen, kClosing, kFinished };
  struct Queued {
    proto::ServerMessage message;
    size_t bytes = 0;
  };

  // The message to which `bytes` more can be added, or null. Needs mutex_.
  proto::ServerMessage* RoomFor(size_t bytes);

  Transport& transport_;
  Syncer* const gate_;
  std::mutex mutex_;
  State state_ = State::kGreeting;  // Guarded by mutex_.
  std::deque<Queued> queue_;        // Guarded by mutex_.
  size_t queued_bytes_ = 0;         // Guarded by mutex_.
  bool writing_ = false;            // Guarded by mutex_.
  bool paused_ = false;             // Guarded by mutex_.
};

}  // namespace millrace::metad
