#include "client/relay/relay.h"

#include <pthread.h>

#include <mutex>
#include <thread>

#include "client/relay/channel.h"
#include "client/relay/relay_process.h"
#include "client/relay/relayed_calls.h"
#include "common/error.h"
#include "common/fork.h"

namespace millrace::client {
namespace {

class RelayedStream final : public Stream {
 public:
  RelayedStream(Channel& channel, std::mutex& delivering, uint64_t number)
      : channel_(channel), delivering_(delivering), number_(number) {}

  // OnClosed may still be returning.
  ~RelayedStream() override { const std::scoped_lock wait(delivering_); }

  bool Write(proto::ClientMessage message) override {
    proto::ToRelay order;
    order.set_stream(number_);
    *order.mutable_write() = std::move(message);
    channel_.Send(order);
    return false;
  }

  void Break() override {
    proto::ToRelay order;
    order.set_stream(number_);
    order.set_break_stream(true);
    channel_.Send(order);
  }

 private:
  Channel& channel_;
  std::mutex& delivering_;
  const uint64_t number_;
};

class RunningRelay final : public Relay {
 public:
  explicit RunningRelay(RelayProcess process) : process_(std::move(process)) {}
  ~RunningRelay() override { RunningRelay::Close(); }

  std::unique_ptr<Stream> OpenStream(std::string_view certificate, const HostPort& metad,
                                     Stream::Listener& listener) override {
    const std::scoped_lock lock(delivering_);
    proto::ToRelay order;
    order.set_stream(++streams_);
    order.set_open_stream(metad.ToString());
    order.set_certificate(certificate);
    channel_->Send(order);
    listener_ = &listener;
    if (ended_) NoteClosed(RelayHasEnded());
    return std::make_unique<RelayedStream>(*channel_, delivering_, streams_);
  }

  absl::StatusOr<std::unique_ptr<fabric::Caller>> OpenCaller(const fabric::Address& peer) override {
    return calls_->Open(peer);
  }

  void Close() override {
    std::call_once(closed_, [this] {
      channel_->Shut();
      calls_->Stop();
      receiver_.join();
      process_.Reap();
    });
  }

 private:
  void Receive() {
    pthread_setname_np(pthread_self(), "relay-receiver");
    for (proto::FromRelay event; channel_->Receive(event);) {
      if (!event.has_message() && !event.has_written() && !event.has_closed()) {
        calls_->OnEvent(event);
        continue;
      }
      const std::scoped_lock lock(delivering_);
      if (listener_ == nullptr) continue;
      if (event.has_message()) listener_->OnMessage(*event.mutable_message());
      if (event.has_written()) listener_->OnWritten();
      if (event.has_closed()) NoteClosed(FromProto(event.closed()));
    }
    {
      const std::scoped_lock lock(delivering_);
      ended_ = true;
      if (listener_ != nullptr) NoteClosed(RelayHasEnded());
    }
    calls_->FailUntilStopped();
  }

  void NoteClosed(const absl::Status& why) { std::exchange(listener_, nullptr)->OnClosed(why); }

  RelayProcess process_;
  const std::shared_ptr<Channel> channel_ = std::make_shared<Channel>(std::move(process_.socket));
  const std::shared_ptr<RelayedCalls> calls_ =
      std::make_shared<RelayedCalls>(channel_, std::move(process_.memory));
  std::once_flag closed_;

  std::mutex delivering_;  // Held while the listener is called, and guards the next three.
  Stream::Listener* listener_ = nullptr;
  uint64_t streams_ = 0;
  bool ended_ = false;

  std::thread receiver_{[this] { Receive(); }};
};

}  // namespace

bool Relay::IsNeeded() {
  static const uint32_t first_use = ForkCount();
  return ForkCount() != first_use;
}

absl::StatusOr<std::shared_ptr<Relay>> Relay::Start() {
  ASSIGN_OR_RETURN(RelayProcess process, RelayProcess::Start());
  return std::make_shared<RunningRelay>(std::move(process));
}

}  // namespace millrace::client
