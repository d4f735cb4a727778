#include "client/metadata/session.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <utility>

#include "absl/strings/str_cat.h"
#include "common/clock.h"
#include "common/error.h"
#include "common/fork.h"
#include "common/limits.h"
#include "common/machine.h"
#include "common/version.h"
#include "common/warning.h"

namespace millrace::client {
namespace {

using std::chrono::milliseconds;

constexpr milliseconds kReconnectPause(100);
constexpr milliseconds kLockedOutPause(5000);
constexpr milliseconds kWaitForGoodbye(1000);
// The part of a lease that we use. The rest allows for clocks that run at different rates.
constexpr double kLeaseMargin = 0.9;
// A call reads its own answer, for this long and without sleeping, unless many are under way. Calls
// in one directory come one at a time, and waking an idle core costs as much as the call itself.
constexpr absl::Duration kSpin = absl::Microseconds(300);
constexpr size_t kMaxCallsToSpin = 2;
constexpr size_t kFullMessage = 2 * kMiB;

bool ChangesNothing(const proto::Request& request) {
  switch (request.call_case()) {
    case proto::Request::kLookup:
    case proto::Request::kList:
    case proto::Request::kPathOf:
    case proto::Request::kGetAttr:
    case proto::Request::kGetXattr:
    case proto::Request::kListXattrs:
    case proto::Request::kGetExtents:
    case proto::Request::kGetSpace:
    case proto::Request::kGetQuota:
    case proto::Request::kGetBlobs:
    case proto::Request::kListSnapshots:
    case proto::Request::kSync:
      return true;
    default:
      return false;
  }
}

std::string DescribeProcess() {
  return absl::StrCat(program_invocation_short_name, "[", getpid(), "] on ", HostName());
}

absl::Status RegistrationEnded() {
  return Error(EIO, "this client was cut off for so long that metad ended its registration");
}

}  // namespace

struct Session::Call {
  proto::Request request;
  uint64_t registration = 0;
  uint64_t stamp = 0;

  // Guarded by the session's mutex.
  int times_sent = 0;
  bool given_up = false;
  std::optional<absl::StatusOr<Answer>> result;
  std::condition_variable answered;

  std::atomic<bool> has_response = false;  // A hint, for looking without the mutex.
};

ClientId Session::client() {
  const std::scoped_lock lock(mutex_);
  return client_;
}

absl::Status Session::CheckConnected() {
  const std::scoped_lock lock(mutex_);
  if (state_ == State::kConnected) return absl::OkStatus();
  return Error(EHOSTUNREACH,
               absl::StrCat("it has lost metad", trouble_.ok() ? "" : ": ", trouble_.message()));
}

bool Session::WasLost(uint64_t reboot, uint64_t position) {
  const std::scoped_lock lock(mutex_);
  const auto next = reboot_positions_.upper_bound(reboot);
  return next != reboot_positions_.end() && position > next->second;
}

void Session::Close() {
  {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_all();
  if (thread_.joinable()) thread_.join();
  const std::scoped_lock lock(mutex_);
  End(Error(ENOTCONN, "the client has been disconnected"));
}

void Session::End(const absl::Status& why) {
  ended_ = why;
  stopping_ = true;
  FailCalls(why);
}

void Session::FailCalls(const absl::Status& why) {
  for (const auto& [sequence, call] : std::exchange(unanswered_, {})) {
    call->result = why;
    call->answered.notify_all();
  }
}

absl::Status Session::Connect(absl::Duration timeout) {
  thread_ = std::thread([this] { Run(); });
  Lock lock(mutex_);
  changed_.wait_for(lock, absl::ToChronoMilliseconds(std::min(timeout, absl::Hours(24 * 365))),
                    [&] { return client_ || refused_ || stopping_; });
  if (client_) return absl::OkStatus();
  if (refused_) return trouble_;
  return Error(EHOSTUNREACH, trouble_.ok() ? "it does not answer" : trouble_.message());
}

// --- Calls -------------------------------------------------------------------------------------

Session::CallPtr Session::Start(proto::Request request, uint64_t registration) {
  auto call = std::make_shared<Call>();
  call->request = std::move(request);
  call->registration = registration;
  call->stamp = cache_.Stamp();
  Lock lock(mutex_);
  if (registration != 0 && registration != registration_) {
    call->result = RegistrationEnded();
    return call;
  }
  if (!ended_.ok() || IsLockedOut()) {
    call->result = ended_.ok() ? trouble_ : ended_;
    return call;
  }
  call->request.set_sequence(next_sequence_);
  unanswered_.emplace_hint(unanswered_.end(), next_sequence_++, call);
  Transmit(lock);
  return call;
}

bool Session::IsAnswered(const CallPtr& call) {
  const std::scoped_lock lock(mutex_);
  return call->result.has_value();
}

absl::StatusOr<Answer> Session::Await(const CallPtr& call, Patience& patience) {
  Lock lock(mutex_);
  if (unanswered_.size() <= kMaxCallsToSpin && !call->result && state_ == State::kConnected) {
    std::shared_ptr<Stream> stream = stream_;
    lock.unlock();
    stream->ReadUntil(call->has_response, kSpin);
    stream.reset();
    lock.lock();
  }
  const absl::Status waited =
      patience.Await(call->answered, lock, [&] { return call->result.has_value(); }, "metad");
  if (call->result) return *std::move(call->result);
  if (ErrnoOf(waited) != EINTR) GiveUp(*call);
  return waited;
}

absl::StatusOr<Answer> Session::Ask(proto::Request request, Patience& patience,
                                    uint64_t registration) {
  const CallPtr call = Start(std::move(request), registration);
  absl::StatusOr<Answer> answer = Await(call, patience);
  if (ErrnoOf(answer.status()) == EINTR) {
    const std::scoped_lock lock(mutex_);
    GiveUp(*call);
  }
  return answer;
}

void Session::Tell(proto::Request request) {
  if (const std::scoped_lock lock(mutex_); unanswered_.size() > kMaxCallsInFlight) return;
  Start(std::move(request));
}

// A call that metad may have seen stays, since the cache must learn what became of it.
void Session::GiveUp(Call& call) {
  call.given_up = true;
  if (call.times_sent == 0) unanswered_.erase(call.request.sequence());
}

void Session::Transmit(Lock& lock) {
  while (std::optional<proto::ClientMessage> message = NextMessage()) {
    writing_ = true;
    const std::shared_ptr<Stream> stream = stream_;
    lock.unlock();
    if (!stream->Write(*std::move(message))) return;
    lock.lock();
    if (stream != stream_) {
      lock.unlock();  // Ending a stream waits for its thread.
      return;
    }
    writing_ = false;
  }
  lock.unlock();
}

std::optional<proto::ClientMessage> Session::NextMessage() {
  auto next = unanswered_.lower_bound(next_unsent_);
  const auto may_send = [&] { return next != unanswered_.end() && in_flight_ < kMaxCallsInFlight; };
  if (state_ != State::kConnected || writing_ || (!notices_ && !may_send())) return std::nullopt;
  proto::ClientMessage message =
      std::exchange(notices_, std::nullopt).value_or(proto::ClientMessage());
  for (size_t bytes = 0; bytes < kFullMessage && may_send(); ++next) {
    Call& call = *next->second;
    *message.add_requests() = call.request;
    bytes += call.request.ByteSizeLong();
    ++call.times_sent;
    ++in_flight_;
    next_unsent_ = next->first + 1;
  }
  const auto wanted =
      std::ranges::find_if(unanswered_, [](const auto& entry) { return !entry.second->given_up; });
  message.set_lowest_unanswered(wanted == unanswered_.end() ? next_sequence_ : wanted->first);
  return message;
}

void Session::Settle() {
  const std::scoped_lock settling(settling_);
  Lock lock(mutex_);
  std::vector<Surrender> surrenders = std::exchange(recalls_, {});
  lock.unlock();

  const Cache::Dropped dropped = cache_.TakeDropped();
  if (!dropped.empty() && options_.on_dropped) options_.on_dropped(dropped);
  for (const InodeId lease : dropped.leases_to_return) surrenders.push_back({.lease = lease});
  if (surrenders.empty()) return;

  std::multimap<absl::Time, Surrender> dated;
  for (const Surrender& surrender : surrenders)
    dated.emplace(CopiesLapse(surrender.lease), surrender);
  lock.lock();
  surrenders_.merge(dated);
  changed_.notify_all();
}

absl::Time Session::CopiesLapse(InodeId lease) const {
  return options_.copies_lapse ? options_.copies_lapse(lease) : absl::InfinitePast();
}

// --- What the stream delivers ------------------------------------------------------------------

void Session::OnMessage(proto::ServerMessage& message) {
  if (message.has_error()) {
    OnRefusal(FromProto(message.error()));
    return;
  }
  if (message.has_welcome()) OnWelcome(message.welcome());
  for (const proto::Recall& recall : message.recalls()) cache_.Recall(InodeId(recall.lease()));
  for (const proto::Renewal& renewal : message.renewals()) OnRenewal(renewal);
  for (proto::Response& response : *message.mutable_responses()) OnResponse(response);
  for (const uint64_t inode : message.unlocked()) options_.on_unlocked(InodeId(inode));

  Lock lock(mutex_);
  if (!message.renewals().empty()) rotation_.NoteRenewal();
  for (const proto::Recall& recall : message.recalls()) {
    recalls_.push_back({.lease = InodeId(recall.lease()), .recall = recall.id()});
  }
  if (!recalls_.empty()) changed_.notify_all();
  Transmit(lock);
}

void Session::OnWelcome(const proto::Welcome& welcome) {
  {
    const std::scoped_lock lock(mutex_);
    reboot_positions_[welcome.reboot()] = welcome.reboot_position();
    rotation_.NoteWelcome();
    for (const std::string& metad : welcome.metads()) rotation_.Learn(metad);
    lease_ = absl::Milliseconds(welcome.lease_ms());
    renew_interval_ = absl::Milliseconds(std::max(welcome.renew_ms(), 10U));
  }
  if (welcome.has_pass() && options_.on_pass) options_.on_pass(welcome.pass());
  OnRenewal(welcome.renewal());
  const std::scoped_lock lock(mutex_);
  if (client_ && !trouble_.ok()) Warn("metad answers again");
  client_ = ClientId(welcome.client());
  trouble_ = absl::OkStatus();
  refused_ = false;
  state_ = State::kConnected;
  changed_.notify_all();
}

void Session::OnRenewal(const proto::Renewal& renewal) {
  for (const proto::TargetInfo& target : renewal.targets()) options_.on_target(target);
  if (options_.on_renewal) options_.on_renewal();
  if (renewal.has_sparse_packs() && options_.on_sparse_packs) options_.on_sparse_packs();
  const std::scoped_lock lock(mutex_);
  if (renew_sent_) cache_.TrustUntil(*renew_sent_ + lease_ * kLeaseMargin);
  renew_sent_.reset();
  tick_ = renewal.tick();
  targets_version_ = renewal.targets_version();
}

void Session::OnResponse(proto::Response& response) {
  Lock lock(mutex_);
  const auto entry = unanswered_.find(response.sequence());
  if (entry == unanswered_.end() || entry->first >= next_unsent_) return;
  const CallPtr call = std::move(unanswered_.extract(entry).mapped());
  --in_flight_;
  const bool outcome_forgotten = call->given_up && call->times_sent > 1;
  const bool is_orphaned_view = call->given_up && call->request.has_open_view();
  lock.unlock();

  if (is_orphaned_view && response.count() != 0) {  // It would keep space from being freed.
    proto::Request close;
    *close.mutable_credentials() = call->request.credentials();
    close.mutable_close_view()->set_view(response.count());
    Start(std::move(close));
  }

  absl::StatusOr<Answer> answer = Answer::Decode(std::move(response));
  if (answer.ok()) {
    cache_.Absorb(*answer, call->stamp);
  } else if (outcome_forgotten && !ChangesNothing(call->request)) {
    cache_.Clear();
  }
  lock.lock();
  if (answer.ok() && !reboot_positions_.empty()) answer->reboot = reboot_positions_.rbegin()->first;
  call->result = std::move(answer);
  lock.unlock();
  call->has_response = true;
  call->answered.notify_all();
}

void Session::OnRefusal(const absl::Status& refusal) {
  const std::scoped_lock lock(mutex_);
  stream_->Break();
  if (ErrnoOf(refusal) != EIDRM) {
    if (client_ && refusal != trouble_) Warn(absl::StrCat("metad refuses: ", refusal.message()));
    trouble_ = refusal;
    refused_ = true;
    // Waiting would not mend a token. The session goes on asking, since metad may be the wrong one.
    if (ErrnoOf(refusal) == EACCES) FailCalls(refusal);
    changed_.notify_all();
    return;
  }
  Warn(RegistrationEnded().message());
  client_ = ClientId();
  ++registration_;
  // With the registration go the outcomes that would have made it safe to send a change again.
  std::erase_if(unanswered_, [](const auto& entry) {
    Call& call = *entry.second;
    if (call.registration == 0 && (call.times_sent == 0 || ChangesNothing(call.request)))
      return false;
    call.result = RegistrationEnded();
    call.answered.notify_all();
    return true;
  });
}

void Session::OnWritten() {
  Lock lock(mutex_);
  writing_ = false;
  Transmit(lock);
}

void Session::OnClosed(const absl::Status& why) {
  const std::scoped_lock lock(mutex_);
  if (trouble_.ok() && client_ && !stopping_) Warn(absl::StrCat("lost metad: ", why.message()));
  if (!refused_) trouble_ = why;
  refused_ |= !client_ && ErrnoOf(why) == EACCES;  // Its certificate is not the cluster's.
  if (ErrnoOf(why) == kRelayEnded) End(why);
  state_ = State::kDisconnected;
  changed_.notify_all();
}

// --- The session's thread ----------------------------------------------------------------------

void Session::Run() {
  Lock lock(mutex_);
  while (!stopping_) {
    Greet(lock);
    Attend(lock);
    if (stopping_ && state_ == State::kConnected) SayGoodbye(lock);
    stream_->Break();
    changed_.wait(lock, [&] { return state_ == State::kDisconnected; });
    std::shared_ptr<Stream> closed = std::move(stream_);
    milliseconds least_pause(0);
    if (rotation_.Advance()) least_pause = IsLockedOut() ? kLockedOutPause : kReconnectPause;
    lock.unlock();
    closed.reset();
    cache_.Clear();
    Settle();
    // The next Hello gives up all leases at once.
    const absl::Duration pause =
        std::max(absl::FromChrono(least_pause), CopiesLapse(InodeId()) - Clock::Real().Now());
    lock.lock();
    surrenders_.clear();
    changed_.wait_for(lock, absl::ToChronoNanoseconds(pause), [&] { return stopping_; });
  }
}

void Session::Greet(Lock& lock) {
  state_ = State::kGreeting;
  next_unsent_ = 1;
  in_flight_ = 0;
  notices_.reset();
  listed_open_files_ = false;
  renew_sent_ = Clock::Real().Now();
  writing_ = true;

  proto::ClientMessage message;
  proto::Hello& hello = *message.mutable_hello();
  hello.set_min_protocol(kMinProtocol);
  hello.set_max_protocol(kMaxProtocol);
  hello.set_cluster(options_.cluster);
  hello.set_client(client_.value());
  hello.set_token(options_.token);
  hello.set_version(kVersion);
  hello.set_description(DescribeProcess());
  hello.set_host(HostName());
  hello.set_metrics(options_.metrics);

  const HostPort metad = rotation_.current();
  lock.unlock();
  const std::shared_ptr<Stream> stream = options_.open_stream(metad, *this);
  lock.lock();
  stream_ = stream;
  lock.unlock();
  if (stream->Write(std::move(message))) OnWritten();
  lock.lock();
}

// Returns when the stream has broken or gone silent, or the session is to stop.
void Session::Attend(Lock& lock) {
  absl::Time next_renewal = Clock::Real().Now();
  while (!stopping_ && state_ != State::kDisconnected) {
    const absl::Time now = Clock::Real().Now();
    const absl::Time next_surrender =
        surrenders_.empty() ? absl::InfiniteFuture() : surrenders_.begin()->first;
    const absl::Time given_up = renew_sent_.value_or(now) + rotation_.patience();
    if (now >= given_up) return rotation_.NoteTimeout();
    const bool renewal_due = now >= next_renewal;
    if (renewal_due) {
      next_renewal = now + std::max(renew_interval_, absl::FromChrono(kReconnectPause));
      if (state_ == State::kConnected && !renew_sent_) Renew(lock);
    }
    if (now >= next_surrender) {
      SendSurrenders(lock);
    } else if (renewal_due || !recalls_.empty()) {
      lock.unlock();
      Settle();
      lock.lock();
    } else {
      changed_.wait_for(lock, absl::ToChronoNanoseconds(
                                  std::min({next_renewal, next_surrender, given_up}) - now));
    }
  }
}

void Session::SendSurrenders(Lock& lock) {
  if (!notices_) notices_.emplace();
  const auto end = surrenders_.upper_bound(Clock::Real().Now());
  for (auto due = surrenders_.begin(); due != end; due = surrenders_.erase(due)) {
    const Surrender& surrender = due->second;
    if (surrender.recall) {
      notices_->add_recalls_answered(*surrender.recall);
    } else {
      notices_->add_leases_returned(surrender.lease.value());
      cache_.NoteReturned(surrender.lease);
    }
  }
  Transmit(lock);
  lock.lock();
}

void Session::Renew(Lock& lock) {
  // The tick vouches that the list was made after it was received.
  proto::Renew renew;
  renew.set_tick(tick_);
  renew.set_targets_version(targets_version_);
  const bool anyway = !std::exchange(listed_open_files_, true);
  lock.unlock();
  if (const auto open_files = options_.list_open_files(anyway)) {
    auto& inodes = *renew.mutable_open_files()->mutable_inodes();
    for (const InodeId inode : *open_files) inodes.Add(inode.value());
  }
  lock.lock();
  AddActivity(lock);
  *notices_->mutable_renew() = std::move(renew);
  renew_sent_ = Clock::Real().Now();
  Transmit(lock);
  lock.lock();
}

// It leaves `notices_` set.
void Session::AddActivity(Lock& lock) {
  proto::Activity activity;
  lock.unlock();
  if (options_.report_activity) options_.report_activity(activity);
  const absl::Time now = Clock::Real().Now();
  lock.lock();
  if (!notices_) notices_.emplace();
  activity.set_span_ms(absl::ToInt64Milliseconds(now - std::exchange(activity_reported_, now)));
  if (activity.jobs().empty() && activity.targets().empty()) return;
  notices_->mutable_activity()->MergeFrom(activity);
}

void Session::SayGoodbye(Lock& lock) {
  AddActivity(lock);
  notices_->set_goodbye(true);
  Transmit(lock);
  lock.lock();
  changed_.wait_for(lock, kWaitForGoodbye, [&] { return state_ == State::kDisconnected; });
}

}  // namespace millrace::client
