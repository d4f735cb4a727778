// metad's end of one client's stream, as session.proto describes it.
//
// It takes one message at a time, and runs its calls on the thread that delivers it. Their
// responses leave together. It asks for the next message as soon as each call is answered or
// waiting, unless the client has fallen behind in reading.
#pragma once

#include <memory>
#include <mutex>

#include "metad/clients/outbox.h"
#include "metad/core.h"

namespace millrace::metad {

// Own it through a shared_ptr: calls that wait keep it alive.
class Session : public std::enable_shared_from_this<Session> {
 public:
  // The transport makes its first read unasked.
  Session(Core& core, Transport& transport);

  ~Session() { Afford(0); }

  // A read ends in one of these two. An error says that the message made no sense.
  void OnMessage(proto::ClientMessage message);
  void OnEndOfMessages(const absl::Status& error) { outbox_->Close(error); }

  void OnWritten(bool ok);

  // These two belong to whoever delivers messages.
  bool has_greeted() const { return client_ != nullptr; }
  // The message that is arriving, or is being worked through, takes so much memory. False if all
  // the connections with this token have too much under way.
  bool Afford(size_t bytes);
  void OnBroken() { outbox_->Break(); }

 private:
  struct RunningCall;

  absl::Status Greet(const proto::ClientMessage& message);
  void TakeReports(Resumptions& resumptions);
  proto::Renewal MakeRenewal(uint64_t known_targets_version) const;
  void StartRequests();
  void Start(proto::Request& request);
  void Run(const std::shared_ptr<RunningCall>& call);
  void Answer(RunningCall& call, proto::Response response);
  void NoteWaiting(RunningCall& call);

  Core& core_;
  const std::shared_ptr<Outbox> outbox_;
  std::shared_ptr<Registration> client_;  // These four are set by the Hello.
  std::shared_ptr<Reach> reach_;
  std::shared_ptr<TokenTable::Intake> intake_;
  ActivityTable::Source source_;
  size_t afforded_ = 0;

  // These belong to whichever thread is working through the current message.
  proto::ClientMessage message_;
  int next_request_ = 0;
  bool has_listed_open_files_ = false;

  std::mutex mutex_;
  // The calls that wait, by sequence, and how often each was sent again meanwhile.
  absl::flat_hash_map<uint64_t, size_t> waiting_;  // Guarded by mutex_.
  size_t waiting_calls_ = 0;                       // Guarded by mutex_. With the repeats.
  size_t waiting_bytes_ = 0;                       // Guarded by mutex_.
};

}  // namespace millrace::metad
