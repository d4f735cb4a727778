// millrace-relay: see relay.h. Only the SDK starts it.

#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <csignal>
#include <iostream>

#include "absl/container/flat_hash_map.h"
#include "absl/time/clock.h"
#include "client/metadata/stream.h"
#include "client/relay/channel.h"
#include "common/daemon.h"
#include "common/error.h"
#include "fabric/caller.h"
#include "fabric/slab.h"

namespace millrace::client {
namespace {

constexpr std::chrono::seconds kWaitForGoodbye(1);

class MetadSide final : Stream::Listener {
 public:
  explicit MetadSide(Channel& channel) : channel_(channel) {}

  void Obey(proto::ToRelay& order) {
    if (order.has_open_stream()) {
      stream_.reset();
      number_ = order.stream();
      Update(/*open=*/true);
      stream_ =
          SocketStreams(order.certificate())(HostPort::Parse(order.open_stream()).value(), *this);
    }
    if (order.stream() != number_) return;
    if (order.has_write()) Write(std::move(*order.mutable_write()));
    if (order.has_break_stream()) stream_->Break();
  }

  // The client is dead, so others need not wait for its leases and locks to run out.
  void SayGoodbye() {
    std::unique_lock lock(mutex_);
    if (!changed_.wait_for(lock, kWaitForGoodbye, [&] { return !open_ || !writing_; }) || !open_)
      return;
    lock.unlock();
    proto::ClientMessage message;
    message.set_goodbye(true);
    Write(std::move(message));
    lock.lock();
    changed_.wait_for(lock, kWaitForGoodbye, [&] { return !open_; });
  }

 private:
  void Write(proto::ClientMessage message) {
    {
      const std::scoped_lock lock(mutex_);
      writing_ = true;
    }
    if (stream_->Write(std::move(message))) OnWritten();
  }

  void Update(bool open) {
    const std::scoped_lock lock(mutex_);
    open_ = open;
    writing_ = false;
    changed_.notify_all();
  }

  void OnMessage(proto::ServerMessage& message) override {
    proto::FromRelay event;
    *event.mutable_message() = std::move(message);
    channel_.Send(event);
  }

  // The stream may close between a write and this, and the news of that must be the last.
  void OnWritten() override {
    const std::scoped_lock lock(mutex_);
    if (!open_) return;
    writing_ = false;
    changed_.notify_all();
    proto::FromRelay event;
    event.set_written(true);
    channel_.Send(event);
  }

  void OnClosed(const absl::Status& why) override {
    Update(/*open=*/false);
    proto::FromRelay event;
    ToProto(why, event.mutable_closed());
    channel_.Send(event);
  }

  Channel& channel_;
  std::unique_ptr<Stream> stream_;
  uint64_t number_ = 0;

  std::mutex mutex_;
  std::condition_variable changed_;
  bool open_ = false;     // Guarded by mutex_.
  bool writing_ = false;  // Guarded by mutex_.
};

// The fabric keeps it for as long as a peer might write into it, and the client keeps its own until
// it hears that this one has gone.
class Borrowed final : public fabric::SlabBuffer {
 public:
  Borrowed(Channel& channel, const proto::ToRelay::Call& call, std::shared_ptr<fabric::Slab> slab)
      : SlabBuffer(*slab, slab->memory()),
        channel_(channel),
        id_(call.id()),
        slab_(std::move(slab)) {}
  ~Borrowed() override {
    proto::FromRelay event;
    event.set_released(id_);
    channel_.Send(event);
  }

 private:
  Channel& channel_;
  const uint64_t id_;
  const std::shared_ptr<fabric::Slab> slab_;
};

class FabricSide {
 public:
  explicit FabricSide(Channel& channel) : channel_(channel) {}

  absl::Status Obey(proto::ToRelay& order) {
    if (order.has_open_caller()) Open(fabric::Address::FromProto(order.open_caller()));
    if (order.has_drop_slab()) slabs_.erase(order.drop_slab());
    return order.has_call() ? Call(*order.mutable_call()) : absl::OkStatus();
  }

 private:
  void Open(const fabric::Address& peer) {
    absl::StatusOr<std::unique_ptr<fabric::Caller>> caller = fabric::Caller::Open(peer);
    proto::FromRelay event;
    ToProto(caller.status(), event.mutable_caller_opened());
    if (caller.ok()) caller_ = *std::move(caller);
    channel_.Send(event);
  }

  absl::Status Call(proto::ToRelay::Call& call) {
    fabric::Slice data{.offset = call.offset(), .length = call.length()};
    if (call.has_slab()) {
      std::shared_ptr<fabric::Slab>& slab = slabs_[call.slab().position()];
      if (slab == nullptr) {
        ASSIGN_OR_RETURN(slab, fabric::Slab::MapShared(kRelayMemory, call.slab().position(),
                                                       call.slab().size()));
      }
      data.buffer = std::make_shared<Borrowed>(channel_, call, slab);
    }
    caller_->Call(fabric::Address::FromProto(call.peer()), std::move(*call.mutable_request()),
                  std::move(data), absl::Nanoseconds(call.patience_nanos()),
                  [this, id = call.id()](const absl::StatusOr<std::string_view>& reply) {
                    proto::FromRelay event;
                    event.mutable_reply()->set_id(id);
                    ToProto(reply.status(), event.mutable_reply()->mutable_error());
                    event.mutable_reply()->set_bytes(reply.value_or(""));
                    channel_.Send(event);
                  });
    return absl::OkStatus();
  }

  Channel& channel_;
  absl::flat_hash_map<uint64_t, std::shared_ptr<fabric::Slab>> slabs_;
  std::unique_ptr<fabric::Caller> caller_;
};

// It has inherited libfabric's sockets, which are not closed on exec.
void CloseOtherDescriptors() {
  constexpr int kCloseRange = 436;
  if (syscall(kCloseRange, kRelayMemory + 1, ~0U, 0) == 0) return;
  for (int fd = kRelayMemory + 1; fd < getdtablesize(); ++fd) close(fd);
}

[[noreturn]] void Serve() {
  CloseOtherDescriptors();
  // A signal that tells a whole job to save its state must leave it the means.
  InitDaemon("millrace-relay").IgnoreError();  // Only a log file can fail.
  for (const int number : {SIGHUP, SIGUSR1, SIGUSR2}) std::signal(number, SIG_IGN);
  Channel channel{UniqueFd(kRelaySocket)};
  // The client's own children may keep its end of the socket open.
  std::thread([&channel, client = getppid()] {
    while (getppid() == client) absl::SleepFor(absl::Seconds(1));
    channel.Shut();
  }).detach();

  MetadSide metad(channel);
  FabricSide fabric(channel);
  for (proto::ToRelay order; channel.Receive(order);) {
    metad.Obey(order);
    if (const absl::Status status = fabric.Obey(order); !status.ok()) {
      std::cerr << "millrace-relay: " << status.message() << "\n";
      _exit(1);
    }
  }
  metad.SayGoodbye();
  _exit(0);
}

}  // namespace
}  // namespace millrace::client

int main() {
  struct stat info{};
  if (fstat(millrace::client::kRelaySocket, &info) == 0 && S_ISSOCK(info.st_mode))
    millrace::client::Serve();
  std::cerr << "millrace-relay is started by Millrace's SDK, in a process that has been forked.\n";
  return 2;
}
