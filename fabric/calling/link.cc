#include "fabric/calling/link.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "common/error.h"
#include "common/host_port.h"
#include "common/text.h"

namespace millrace::fabric {
namespace {

constexpr absl::Duration kMinHelloInterval = absl::Milliseconds(100);
constexpr absl::Duration kMaxHelloInterval = absl::Seconds(1);
constexpr int kPatienceWithBusyPeer = 10;

size_t BytesHeldBy(const PendingCall& call) {
  return call.data.buffer ? call.data.buffer->size() : 0;
}

// Puts the data that came with a reply in its place, and returns the reply itself.
absl::StatusOr<std::string_view> Unpack(const Message& message, const Slice& data) {
  const Region& carried = message.header.data;
  if (carried.length == 0) return message.body;
  if (carried.address + carried.length > data.length) {
    return Error(EPROTO, "a reply's data lies outside the call's");
  }
  const size_t size = message.body.size() - carried.length;
  std::ranges::copy(message.body.substr(size), data.bytes().data() + carried.address);
  return message.body.substr(0, size);
}

}  // namespace

Link::Link(LinkContext& context, const Address& peer)
    : context_(context),
      name_(peer.name),
      label_(HostPort{.host = peer.host, .port = peer.port}.ToString()) {}

Link::~Link() {
  if (address_) context_.endpoint->RemovePeer(*address_);
}

void Link::Add(PendingCall call, absl::Time now) {
  if (queued_.size() >= context_.tuning.max_queued_per_peer) {
    Finish(call, Error(EAGAIN, absl::StrCat("too many calls are waiting for ", label_)));
    return;
  }
  last_call_ = now;
  silent_since_ = std::min(silent_since_, now);
  queued_.push_back(std::move(call));
  Pump(now);
}

void Link::Receive(const Message& message, absl::Time now) {
  const Header& header = message.header;
  if (header.version != kWireVersion) {
    Requeue();
    session_ = 0;
    alive_ = false;
    FailQueued(
        Error(EPROTONOSUPPORT, absl::StrCat(label_, " speaks version ", header.version,
                                            " of the data protocol, and this program version ",
                                            kWireVersion, ": upgrade the older one")));
    return;
  }
  if (header.kind == Kind::kWelcome && header.call == session_) {
    OnWelcome(header);
  } else if ((header.kind == Kind::kReply || header.kind == Kind::kFailure) &&
             header.session == session_) {
    last_answer_ = now;
    OnAnswer(message);
  } else {
    return;  // About a session that we have left.
  }
  alive_ = true;
  silent_since_ = busy() ? now : absl::InfiniteFuture();
  last_error_ = absl::OkStatus();
  backoff_.Reset();
  Pump(now);
}

absl::Time Link::Tend(absl::Time now) {
  absl::Time next = absl::InfiniteFuture();
  const auto expired = [&](const PendingCall& call) {
    const absl::Time deadline = DeadlineOf(call);
    if (deadline > now) next = std::min(next, deadline);
    return deadline <= now;
  };
  for (auto& [id, call] : sent_) {
    if (!call.done || !expired(call)) continue;
    context_.outcomes.push_back({.done = std::exchange(call.done, nullptr), .reply = TimedOut()});
    call.request = {};
    ++quarantined_;
    quarantined_bytes_ += BytesHeldBy(call);
    quarantine_since_ = std::min(quarantine_since_, now);
    alive_ = false;
  }
  for (PendingCall& call : queued_) {
    if (expired(call)) Finish(call, TimedOut());
  }
  std::erase_if(queued_, [](const PendingCall& call) { return !call.done; });
  Pump(now);
  return std::min(next, retry_at());
}

void Link::Disconnect() {
  Requeue();
  address_.reset();
  session_ = 0;
  alive_ = false;
  backoff_.Reset();
  last_hello_ = absl::InfinitePast();
  silent_since_ = absl::InfiniteFuture();
}

void Link::FailQueued(const absl::Status& status) {
  for (PendingCall& call : queued_) Finish(call, status);
  queued_.clear();
}

absl::Time Link::troubled_since() const {
  return busy() ? std::min(quarantine_since_, silent_since_) : quarantine_since_;
}

void Link::Pump(absl::Time now) {
  if (!busy()) return backoff_.Reset();
  if (!backoff_.Allows(now)) return;
  if (!address_) {
    const absl::StatusOr<fi_addr_t> added = context_.endpoint->AddPeer(name_);
    if (!added.ok()) return FailQueued(WithContext(added.status(), "calling " + label_));
    address_ = *added;
    silent_since_ = now;
  }

  while (alive_ && !queued_.empty() && sent_.size() < context_.tuning.max_sent_per_peer) {
    PendingCall& call = queued_.front();
    const absl::StatusOr<Region> data =
        call.data.buffer ? context_.endpoint->domain().Expose(call.data) : Region{};
    if (!data.ok()) {
      Finish(call, data.status());
    } else if (Send({.kind = Kind::kRequest, .call = call.id, .data = *data}, call.request, now)) {
      sent_.emplace(call.id, std::move(call));
    } else {
      return;
    }
    queued_.pop_front();
  }
  if (HelloIsDue(now)) {
    if (!Send({.kind = Kind::kHello}, {}, now)) return;
    last_hello_ = now;
  }
  backoff_.Reset();
}

bool Link::Send(Header header, std::string_view body, absl::Time now) {
  header.caller = context_.caller;
  header.session = session_;
  const absl::StatusOr<bool> sent = context_.endpoint->Send(*address_, header, body);
  if (sent.ok() && *sent) return true;
  last_error_ = sent.status();  // Such as a missing route, which may come back.
  backoff_.Fail(now);
  return false;
}

bool Link::HelloIsDue(absl::Time now) const {
  const absl::Duration silence = now - silent_since_;
  if (alive_ && silence < kMinHelloInterval) return false;
  return now - last_hello_ >= std::clamp(silence / 4, kMinHelloInterval, kMaxHelloInterval);
}

void Link::OnWelcome(const Header& header) {
  if (header.session == session_) return;
  session_ = header.session;
  Requeue();
}

void Link::OnAnswer(const Message& message) {
  const auto it = sent_.find(message.header.call);
  if (it == sent_.end()) return;
  PendingCall& call = it->second;
  if (!call.done) {
    quarantined_bytes_ -= BytesHeldBy(call);
    if (--quarantined_ == 0) quarantine_since_ = absl::InfiniteFuture();
    Finish(call, std::string_view());
  } else if (message.header.kind == Kind::kFailure) {
    Finish(call, Error(message.header.code, absl::StrCat(label_, " says ", Quote(message.body))));
  } else {
    Finish(call, Unpack(message, call.data));
  }
  sent_.erase(it);
}

void Link::Requeue() {
  for (auto& [id, call] : sent_) {
    if (call.done) {
      queued_.push_front(std::move(call));
    } else {
      Finish(call, std::string_view());
    }
  }
  std::ranges::sort(queued_, {}, &PendingCall::id);
  sent_.clear();
  quarantined_ = quarantined_bytes_ = 0;
  quarantine_since_ = absl::InfiniteFuture();
}

absl::Time Link::DeadlineOf(const PendingCall& call) const {
  return std::min(std::max(call.started, last_answer_) + call.patience,
                  call.started + kPatienceWithBusyPeer * call.patience);
}

absl::Status Link::TimedOut() const {
  return Error(ETIMEDOUT, absl::StrCat(label_, " did not answer in time",
                                       last_error_.ok() ? "" : "; ", last_error_.message()));
}

void Link::Finish(PendingCall& call, absl::StatusOr<std::string_view> reply) {
  context_.outcomes.push_back({.done = std::exchange(call.done, nullptr),
                               .reply = std::move(reply),
                               .buffer = std::move(call.data.buffer)});
}

}  // namespace millrace::fabric
