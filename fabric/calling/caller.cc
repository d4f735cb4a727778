// Calls are sent by the thread that makes them. One thread of the caller's own receives, keeps time
// and runs the callbacks.
#include "fabric/caller.h"

#include <pthread.h>

#include <algorithm>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "absl/container/node_hash_map.h"
#include "absl/log/check.h"
#include "absl/strings/str_cat.h"
#include "common/clock.h"
#include "common/error.h"
#include "common/machine.h"
#include "common/text.h"
#include "fabric/buffer_pool.h"
#include "fabric/calling/link.h"
#include "fabric/transport/endpoint.h"
#include "fabric/transport/event_loop.h"
#include "fabric/tuning.h"

namespace millrace::fabric {
namespace {

// The thread tends the links this often while there are calls, and once more after the last. So a
// new call seldom needs to wake it.
constexpr absl::Duration kTick = absl::Milliseconds(100);
constexpr absl::Duration kShortestTick = absl::Milliseconds(1);
constexpr absl::Duration kLinger = absl::Seconds(3);

class FabricCaller final : public Caller {
 public:
  FabricCaller(Interface interface, std::unique_ptr<EventLoop> loop, const CallerTuning& tuning)
      : interface_(std::move(interface)), loop_(std::move(loop)), context_{.tuning = tuning} {}

  ~FabricCaller() override {
    if (!thread_.joinable()) return;
    CHECK(thread_.get_id() != std::this_thread::get_id()) << "destroyed by its own callback";
    {
      const std::scoped_lock lock(mutex_);
      stopping_ = true;
    }
    loop_->Wake();
    thread_.join();
  }

  absl::Status Start() {
    RETURN_IF_ERROR(ReplaceEndpoint());
    thread_ = std::thread([this] { Run(); });
    return absl::OkStatus();
  }

  absl::StatusOr<std::shared_ptr<Buffer>> Allocate(size_t size) override {
    return pool_->Allocate(size);
  }

  void Call(const Address& peer, std::string request, Slice data, absl::Duration patience,
            Callback done) override {
    absl::Status status = Check(peer, request, data);
    const std::scoped_lock lock(mutex_);
    if (stopping_) status = Cancelled();
    if (status.ok()) {
      const absl::Time now = Clock::Real().Now();
      Link& link = links_.try_emplace(peer.name, context_, peer).first->second;
      link.Add({.id = ++last_call_id_,
                .request = std::move(request),
                .data = std::move(data),
                .started = now,
                .patience = patience,
                .done = std::move(done)},
               now);
      if (TendBy(std::min(now + std::min(patience, kTick), link.retry_at()))) loop_->Wake();
    } else {
      context_.outcomes.push_back({.done = std::move(done), .reply = std::move(status)});
    }
    if (!context_.outcomes.empty()) loop_->Wake();
  }

 private:
  static absl::Status Cancelled() { return Error(ECANCELED, "the caller is closing"); }

  absl::Status Check(const Address& peer, std::string_view request, const Slice& data) const {
    if (peer.provider != interface_.provider) {
      return Error(EPROTONOSUPPORT,
                   absl::StrCat(Quote(peer.host), " uses the provider ", Quote(peer.provider),
                                " and other peers use ", interface_.provider,
                                ": start them all with the same"));
    }
    if (request.size() > kMaxMessageSize) return Error(EMSGSIZE, "the request is too large");
    return data.buffer || data.length > 0 ? CheckSlice(data) : absl::OkStatus();
  }

  void Run() {
    pthread_setname_np(pthread_self(), "fabric-caller");
    std::unique_lock lock(mutex_);
    while (!stopping_) {
      Receive();
      Deliver(lock);  // Before tending, which may close the endpoint that the replies lie in.
      const absl::Time now = Clock::Real().Now();
      if (now >= tend_at_) Tend(now);
      if (!context_.outcomes.empty()) continue;
      const absl::Duration limit = std::min(context_.endpoint->PrepareToWait(), tend_at_ - now);
      lock.unlock();
      loop_->Wait(limit);
      lock.lock();
    }

    if (interface_.provider != "tcp") Linger(lock);
    context_.endpoint.reset();
    for (auto& [name, link] : links_) {
      link.Disconnect();
      link.FailQueued(Cancelled());
    }
    while (!context_.outcomes.empty()) Deliver(lock);
  }

  // The rest need mutex_.

  // Over verbs, libfabric can crash if completions arrive while an endpoint is being closed. So
  // the calls that have been sent get their answers first, as long as those keep coming.
  void Linger(std::unique_lock<std::mutex>& lock) {
    for (auto& [name, link] : links_) link.FailQueued(Cancelled());
    const auto is_busy = [](const auto& entry) { return entry.second.busy(); };
    for (absl::Time heard = Clock::Real().Now();;) {
      Receive();
      const absl::Time now = Clock::Real().Now();
      if (!context_.outcomes.empty()) heard = now;
      Deliver(lock);
      if (std::ranges::none_of(links_, is_busy) || now - heard > kLinger) return;
      const absl::Duration limit = std::min(context_.endpoint->PrepareToWait(), kTick);
      lock.unlock();
      loop_->Wait(limit);
      lock.lock();
    }
  }

  void Receive() {
    const std::vector<Message>& messages = context_.endpoint->Poll().messages;
    const absl::Time now = Clock::Real().Now();
    for (const Message& message : messages) {
      const auto link = links_.find(message.sender);
      if (link == links_.end() || message.header.caller != context_.caller) continue;
      link->second.Receive(message, now);
      TendBy(link->second.retry_at());
    }
  }

  void Deliver(std::unique_lock<std::mutex>& lock) {
    if (context_.outcomes.empty()) return;
    delivering_.swap(context_.outcomes);
    lock.unlock();
    for (Outcome& outcome : delivering_) {
      outcome.buffer.reset();
      if (outcome.done) std::exchange(outcome.done, nullptr)(std::move(outcome.reply));
    }
    delivering_.clear();
    lock.lock();
  }

  // Whether that is sooner than was planned.
  bool TendBy(absl::Time time) {
    if (time >= tend_at_) return false;
    tend_at_ = time;
    return true;
  }

  void Tend(absl::Time now) {
    const CallerTuning& tuning = context_.tuning;
    tend_at_ = absl::InfiniteFuture();
    size_t quarantined_bytes = 0;
    bool replace = false;
    for (auto& [name, link] : links_) {
      TendBy(link.Tend(now));
      if (link.busy() || now - link.last_call() < kTick) TendBy(now + kTick);
      // Lasting silence may be a connection that the provider will never find to be dead.
      const absl::Time give_up_at = link.troubled_since() + tuning.max_trouble;
      TendBy(std::max(give_up_at, now + kTick));
      replace |= now >= give_up_at || link.quarantined() * 2 >= tuning.max_sent_per_peer;
      quarantined_bytes += link.quarantined_bytes();
    }
    absl::erase_if(links_, [&](const auto& entry) {
      const Link& link = entry.second;
      return !link.busy() && link.quarantined() == 0 &&
             now - link.last_call() > tuning.forget_after;
    });
    if (replace || quarantined_bytes > tuning.max_quarantined_bytes) {
      TendBy(ReplaceEndpoint().ok() ? now : now + kTick);
    }
    tend_at_ = std::max(tend_at_, now + kShortestTick);
  }

  // The new endpoint is opened first. It thus has another port, and a failure changes nothing.
  absl::Status ReplaceEndpoint() {
    ASSIGN_OR_RETURN(auto endpoint, Endpoint::Open(interface_, 0, Access::kRemote, pool_));
    loop_->WakeOn(endpoint->wait_fd());
    context_.endpoint = std::move(endpoint);
    context_.caller = RandomId();
    for (auto& [name, link] : links_) link.Disconnect();
    return absl::OkStatus();
  }

  const Interface interface_;
  const std::shared_ptr<BufferPool> pool_ = std::make_shared<BufferPool>();
  const std::unique_ptr<EventLoop> loop_;
  std::vector<Outcome> delivering_;  // The thread's own.

  std::mutex mutex_;
  LinkContext context_;                           // Guarded by mutex_.
  absl::node_hash_map<std::string, Link> links_;  // By name. Guarded by mutex_.
  uint64_t last_call_id_ = 0;                     // Guarded by mutex_.
  absl::Time tend_at_ = absl::InfiniteFuture();   // Guarded by mutex_.
  bool stopping_ = false;                         // Guarded by mutex_.

  std::thread thread_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Caller>> OpenCaller(const Address& peer,
                                                   const CallerTuning& tuning) {
  ASSIGN_OR_RETURN(const SocketAddress remote, SocketAddress::Resolve(peer.host));
  ASSIGN_OR_RETURN(const SocketAddress local, remote.Source());
  absl::StatusOr<Interface> interface = Interface::Find(peer.provider, local);
  RETURN_IF_ERROR(WithContext(interface.status(), "reaching " + remote.host()));
  ASSIGN_OR_RETURN(std::unique_ptr<EventLoop> loop, EventLoop::Create());
  auto caller = std::make_unique<FabricCaller>(*std::move(interface), std::move(loop), tuning);
  RETURN_IF_ERROR(caller->Start());
  return caller;
}

absl::StatusOr<std::unique_ptr<Caller>> Caller::Open(const Address& peer) {
  return OpenSpreadingCaller(peer, {.max_lanes = ScaledByCores(4, 8)});
}

}  // namespace millrace::fabric
