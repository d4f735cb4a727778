#include "fabric/serving/responder.h"

#include <algorithm>

#include "common/clock.h"
#include "common/error.h"
#include "fabric/serving/served_call.h"

namespace millrace::fabric {
namespace {

constexpr absl::Duration kTendingInterval = absl::Milliseconds(250);

// Half of the operations that verbs allows one endpoint, whatever the peers.
constexpr size_t kMaxAbandonedOperations = 1024;

// Even a call without data needs room for its messages, which also bounds the number of calls.
size_t ChargeFor(const Header& request) {
  return std::max<size_t>(request.data.length, kMaxMessageSize);
}

size_t Footprint(std::string_view body) { return sizeof(Request) + body.size(); }

absl::Status SessionEnded() { return Error(ECONNRESET, "the caller's session has ended"); }

bool IsIdle(const Peer& peer) {
  return !peer.in_line && peer.held_bytes == 0 && peer.outbox.size() == 0 &&
         peer.outbox.abandoned().operations == 0;
}

}  // namespace

Responder::Responder(Interface interface, ServerOptions options, const ServerTuning& tuning,
                     std::shared_ptr<BufferPool> pool, EventLoop& loop)
    : interface_(std::move(interface)),
      options_(std::move(options)),
      tuning_(tuning),
      pool_(std::move(pool)),
      loop_(loop) {}

absl::StatusOr<Address> Responder::Open() {
  ASSIGN_OR_RETURN(endpoint_, Endpoint::Open(interface_, options_.port, Access::kLocal, pool_));
  loop_.WakeOn(endpoint_->wait_fd());
  if (const auto bound = SocketAddress::FromBytes(endpoint_->name())) options_.port = bound->port();
  return Address{.provider = interface_.provider,
                 .host = interface_.host.host(),
                 .port = options_.port,
                 .name = endpoint_->name()};
}

void Responder::Turn(Handler& handler) {
  const absl::Time now = Clock::Real().Now();
  if (endpoint_) {
    const Endpoint::Events& events = endpoint_->Poll();
    for (const Endpoint::Completion& completion : events.completions) {
      Peer& peer = *static_cast<Peer*>(completion.tag.owner);
      const absl::Status status = peer.outbox.Complete(completion, now);
      if (!status.ok()) EndSession(peer, status);
      Pump(peer, now);
    }
    for (const Message& message : events.messages) Receive(message, now);
  }
  if (now >= retry_at_) Retry(now);
  if (now >= tend_at_) Tend(now);
  RunCallbacks();
  if (may_admit_) Admit(handler);
}

absl::Duration Responder::PrepareToWait() {
  if (!callbacks_.empty() || (may_admit_ && !line_.empty())) return absl::ZeroDuration();
  const absl::Duration limit = std::min(retry_at_, tend_at_) - Clock::Real().Now();
  return endpoint_ ? std::min(limit, endpoint_->PrepareToWait()) : limit;
}

void Responder::Close() {
  CloseEndpoint(Error(ECANCELED, "the server is stopping"));
  while (!callbacks_.empty()) RunCallbacks();
  closed_ = true;
}

void Responder::Pull(Peer& peer, const Header& request, Job job, PullCallback done) {
  if (closed_) return;
  if (request.session != peer.session) return Defer(std::move(done), SessionEnded());
  if (job.transfers.empty()) return Defer(std::move(done), absl::OkStatus());
  job.done = [this, done = std::move(done)](const absl::Status& status) mutable {
    Defer(std::move(done), status);
  };
  Submit(peer, std::move(job));
}

void Responder::Reply(Peer& peer, const Header& request, Job job) {
  if (closed_) return;
  if (request.session != peer.session) return Release(peer, request);
  job.done = [this, &peer, bytes = ChargeFor(request)](const absl::Status&) {
    Release(peer, bytes);
  };
  Submit(peer, std::move(job));
}

void Responder::Release(Peer& peer, const Header& request) {
  if (!closed_) Release(peer, ChargeFor(request));
}

void Responder::Defer(PullCallback done, absl::Status status) {
  if (!closed_) callbacks_.emplace_back(std::move(done), std::move(status));
}

void Responder::Receive(const Message& message, absl::Time now) {
  const Header& header = message.header;
  if (header.kind != Kind::kHello && header.kind != Kind::kRequest) return;
  Peer* const peer = FindOrAdd(message.sender);
  if (peer == nullptr) return;
  peer->last_heard = now;
  tend_at_ = std::min(tend_at_, now + kTendingInterval);

  if (header.caller != peer->caller) {  // The name has a new owner.
    EndSession(*peer, SessionEnded());
    peer->caller = header.caller;
    peer->owed_a_drain = false;
  }
  if (header.version == kWireVersion && header.kind == Kind::kRequest && peer->session != 0 &&
      header.session == peer->session) {
    Enqueue(*peer, message);
  } else {
    Welcome(*peer, header);
  }
}

// Null if the name is malformed, or if there are too many peers and all are busy.
Peer* Responder::FindOrAdd(std::string_view name) {
  auto it = peers_.find(name);
  if (it != peers_.end() && it->second.address) return &it->second;
  if (it == peers_.end() && peers_.size() >= tuning_.max_peers) {
    Forget(absl::InfiniteFuture());
    if (peers_.size() >= tuning_.max_peers) return nullptr;
  }
  const absl::StatusOr<fi_addr_t> address = endpoint_->AddPeer(name);
  if (!address.ok()) return nullptr;
  Peer& peer = peers_[name];
  peer.address = *address;
  return &peer;
}

void Responder::Welcome(Peer& peer, const Header& greeting) {
  if (peer.session == 0) {
    // A welcome promises that the old session is over. The caller will say hello again.
    if (peer.owed_a_drain && peer.outbox.abandoned().operations > 0) return;
    peer.session = RandomId();
  }
  const Header welcome{.kind = Kind::kWelcome,
                       .caller = peer.caller,
                       .session = peer.session,
                       .call = greeting.session};
  Notify(peer, welcome, {});
}

void Responder::Enqueue(Peer& peer, const Message& message) {
  if (peer.waiting.size() >= tuning_.max_waiting_per_peer ||
      waiting_bytes_ + Footprint(message.body) > tuning_.max_waiting_bytes) {
    Header failure = AnswerTo(message.header, Kind::kFailure);
    failure.code = EAGAIN;
    return Notify(peer, failure, "too many calls are waiting");
  }
  waiting_bytes_ += Footprint(message.body);
  peer.waiting.push_back({.header = message.header, .body = std::string(message.body)});
  if (!std::exchange(peer.in_line, true)) line_.push_back(&peer);
  may_admit_ = true;
}

// Sends a message that no admitted call accounts for, unless the peer is not taking its messages.
void Responder::Notify(Peer& peer, const Header& header, std::string body) {
  constexpr size_t kMaxJobs = 1024;
  if (peer.outbox.size() < kMaxJobs) Submit(peer, {.header = header, .body = std::move(body)});
}

void Responder::Admit(Handler& handler) {
  may_admit_ = false;
  const size_t shared_bytes = options_.max_bytes - options_.max_bytes / 4;
  for (size_t passed_over = 0; passed_over < line_.size();) {
    Peer& peer = *line_.front();
    if (peer.waiting.empty()) {
      peer.in_line = false;
      line_.pop_front();
      continue;
    }
    const size_t bytes = ChargeFor(peer.waiting.front().header);
    // A peer that holds nothing keeps its place, or small calls would starve a large one.
    if (peer.held_bytes == 0 && held_bytes_ > 0 && held_bytes_ + bytes > options_.max_bytes) return;
    line_.pop_front();
    line_.push_back(&peer);
    if (peer.held_bytes > 0 && (held_bytes_ + bytes > shared_bytes ||
                                peer.held_bytes + bytes > options_.max_bytes_per_peer)) {
      ++passed_over;
      continue;
    }

    passed_over = 0;
    held_bytes_ += bytes;
    peer.held_bytes += bytes;
    waiting_bytes_ -= Footprint(peer.waiting.front().body);
    auto call = std::make_unique<ServedCall>(*this, peer, std::move(peer.waiting.front()));
    peer.waiting.pop_front();
    handler.Handle(std::move(call));
  }
}

void Responder::Release(Peer& peer, size_t bytes) {
  held_bytes_ -= bytes;
  peer.held_bytes -= bytes;
  may_admit_ = true;
}

void Responder::Submit(Peer& peer, Job job) {
  const absl::Time now = Clock::Real().Now();
  tend_at_ = std::min(tend_at_, now + kTendingInterval);
  peer.outbox.Add(std::move(job), now);
  Pump(peer, now);
}

void Responder::Pump(Peer& peer, absl::Time now) {
  if (peer.session == 0 || !peer.address) return;
  const absl::Status status = peer.outbox.Pump(*endpoint_, *peer.address, now);
  if (!status.ok()) EndSession(peer, status);
  if (peer.outbox.retry_at() == absl::InfiniteFuture()) return;
  blocked_.insert(&peer);
  retry_at_ = std::min(retry_at_, peer.outbox.retry_at());
}

void Responder::EndSession(Peer& peer, const absl::Status& why) {
  peer.session = 0;
  peer.owed_a_drain = true;
  peer.outbox.Abandon(why);
  for (const Request& request : peer.waiting) waiting_bytes_ -= Footprint(request.body);
  peer.waiting.clear();
  may_admit_ = true;
}

void Responder::RunCallbacks() {
  for (auto& [done, status] : std::exchange(callbacks_, {})) {
    std::exchange(done, nullptr)(std::move(status));
  }
}

void Responder::Retry(absl::Time now) {
  retry_at_ = absl::InfiniteFuture();
  for (Peer* const peer : std::exchange(blocked_, {})) Pump(*peer, now);
}

void Responder::Tend(absl::Time now) {
  Outbox::Load abandoned;
  bool busy = false;
  for (auto& [name, peer] : peers_) {
    const absl::Status status = peer.outbox.CheckProgress(tuning_, now);
    if (!status.ok()) EndSession(peer, status);
    abandoned.operations += peer.outbox.abandoned().operations;
    abandoned.bytes += peer.outbox.abandoned().bytes;
    busy |= peer.outbox.size() > 0;
  }
  if (interface_.has_ports() && (abandoned.operations > kMaxAbandonedOperations ||
                                 abandoned.bytes > options_.max_bytes / 2)) {
    CloseEndpoint(SessionEnded());
  }
  if (!endpoint_ && !Open().ok()) busy = true;

  Forget(now - tuning_.forget_after);
  tend_at_ = peers_.empty() ? absl::InfiniteFuture() : now + tuning_.forget_after;
  if (busy) tend_at_ = now + kTendingInterval;
}

// A caller that comes back pays one round trip for a new session.
void Responder::Forget(absl::Time heard_before) {
  absl::erase_if(peers_, [&](auto& entry) {
    Peer& peer = entry.second;
    if (peer.last_heard >= heard_before || !IsIdle(peer)) return false;
    if (peer.address) endpoint_->RemovePeer(*peer.address);
    blocked_.erase(&peer);
    return true;
  });
}

void Responder::CloseEndpoint(const absl::Status& why) {
  loop_.WakeOn(-1);
  endpoint_.reset();
  for (auto& [name, peer] : peers_) {
    EndSession(peer, why);
    peer.outbox.ForgetAbandoned();
    peer.address.reset();
  }
}

}  // namespace millrace::fabric
