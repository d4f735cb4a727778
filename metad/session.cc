#include "metad/session.h"

#include <algorithm>
#include <climits>
#include <utility>

#include "common/limits.h"
#include "metad/calls/authorize.h"
#include "metad/calls/execute.h"

namespace millrace::metad {
namespace {

constexpr absl::Duration kLongestRenewPeriod = absl::Seconds(1);

// A client may give up on calls that are still waiting, and send others in their place.
constexpr size_t kMaxWaitingCalls = 4 * kMaxCallsInFlight;
constexpr size_t kMaxWaitingBytes = 256 * kMiB;

constexpr size_t kFreeIntake = 256 * kKiB;  // Smaller messages are not counted.
constexpr size_t kMaxIntake = 512 * kMiB;
// The client can work on these responses while the rest of a long message is done.
constexpr int kRequestsPerFlush = 128;

absl::Status Violation(std::string_view what) {
  return WithContext(Error(EPROTO, what), "the client broke the protocol");
}

}  // namespace

struct Session::RunningCall {
  RunningCall(proto::Request request, LeaseTable& leases, ClientId client)
      : request(std::move(request)), change(leases, client) {}

  ~RunningCall() {
    if (intake != nullptr) *intake -= waiting_bytes;
  }

  const proto::Request request;
  LeaseTable::Change change;
  const uint64_t start_micros = monitoring::NowMicros();
  size_t waiting_bytes = 0;                    // 0 unless it has had to wait.
  std::shared_ptr<TokenTable::Intake> intake;  // If those count towards one.
};

Session::Session(Core& core, Transport& transport)
    : core_(core),
      outbox_(std::make_shared<Outbox>(transport, core.tables().store.journal().is_shared()
                                                      ? &core.tables().store.syncer()
                                                      : nullptr)) {}

proto::Renewal Session::MakeRenewal(uint64_t known_targets_version) const {
  const Tables& tables = core_.tables();
  proto::Renewal renewal;
  renewal.set_tick(tables.open_files.NextTick());
  renewal.set_targets_version(
      tables.targets.Describe(known_targets_version, *renewal.mutable_targets()));
  renewal.set_has_sparse_packs(tables.blobs.packs().HasOneFor(client_->id()));
  return renewal;
}

absl::Status Session::Greet(const proto::ClientMessage& message) {
  if (!message.has_hello() || !message.requests().empty() || message.has_renew()) {
    return Violation("a stream begins with a Hello, alone in its message");
  }
  const proto::Hello& hello = message.hello();
  const TokenTable& tokens = core_.tokens();
  ASSIGN_OR_RETURN(const Bearer bearer, tokens.Admit(hello.token()));
  ASSIGN_OR_RETURN(const uint32_t protocol,
                   core_.Admit(hello.cluster(), hello.min_protocol(), hello.max_protocol()));
  ASSIGN_OR_RETURN(client_, core_.registry().Greet(
                                hello, {bearer.serial, tokens.DigestOf(hello.token())}, outbox_));
  reach_ = client_->ReachOf(core_.tables().store, bearer);
  intake_ = tokens.IntakeOf(bearer);
  source_ = {.client = client_->id(),
             .description = hello.description().substr(0, kMaxNameLength),
             .host = hello.host().substr(0, HOST_NAME_MAX)};

  const CoreOptions& options = core_.options();
  const absl::Duration renew_period =
      std::min({kLongestRenewPeriod, options.lease / 4, options.client_timeout / 4});
  proto::Welcome welcome;
  welcome.set_protocol(protocol);
  welcome.set_client(client_->id().value());
  welcome.set_lease_ms(absl::ToInt64Milliseconds(options.lease));
  welcome.set_renew_ms(absl::ToInt64Milliseconds(renew_period));
  welcome.set_reboot(core_.tables().store.header().least_version());
  welcome.set_reboot_position(core_.tables().store.header().reboot_position());
  for (const HostPort& metad : options.metads) welcome.add_metads(metad.ToString());
  if (const Signer* const signer = core_.tables().signer)
    signer->SignPass(bearer, *welcome.mutable_pass());
  *welcome.mutable_renewal() = MakeRenewal(0);
  core_.tables().store.syncer().WhenDurable(
      [outbox = outbox_, welcome = std::move(welcome)](const absl::Status& synced) {
        if (!synced.ok()) return outbox->Break();
        outbox->AddWelcome(welcome);
        outbox->Flush();
        outbox->Read();
      });
  return absl::OkStatus();
}

void Session::TakeReports(Resumptions& resumptions) {
  const Tables& tables = core_.tables();
  const ClientId client = client_->id();
  if (!message_.recalls_answered().empty()) {
    resumptions = tables.leases.Answer(client, message_.recalls_answered());
  }
  if (!message_.leases_returned().empty()) tables.leases.Return(client, message_.leases_returned());
  if (!message_.has_renew()) return;

  const proto::Renew& renew = message_.renew();
  std::optional<std::vector<uint64_t>> open;
  if (!std::exchange(has_listed_open_files_, true) || renew.has_open_files()) {
    open.emplace(renew.open_files().inodes().begin(), renew.open_files().inodes().end());
  }
  if (open) reach_->NoteOpen(*open);
  tables.open_files.Report(client, renew.tick(), std::move(open));
  tables.leases.Renew(client);
}

void Session::OnMessage(proto::ClientMessage message) {
  if (client_ == nullptr) {
    const absl::Status greeted = Greet(message);
    if (ErrnoOf(greeted) == EAGAIN) return outbox_->Break();
    if (!greeted.ok()) outbox_->Close(greeted);
    return;
  }
  if (const absl::Status valid = core_.tokens().CheckInForce(reach_->bearer()); !valid.ok()) {
    return outbox_->Close(valid);
  }
  if (message.has_hello()) return outbox_->Close(Violation("it said Hello twice"));
  if (std::cmp_greater(message.renew().open_files().inodes_size(), kMaxOpenFiles)) {
    return outbox_->Close(Violation("it has too many files open"));
  }

  message_ = std::move(message);
  next_request_ = 0;
  Resumptions resumptions;
  // If the stream is no longer the client's, whoever saw to that closes it.
  if (!client_->Hear(*outbox_, core_.awake_clock().Now(), message_.lowest_unanswered(),
                     [&] { TakeReports(resumptions); })) {
    return;
  }
  if (message_.has_renew()) outbox_->AddRenewal(MakeRenewal(message_.renew().targets_version()));
  for (const auto& resume : resumptions) resume();
  if (message_.has_activity()) core_.activity().NoteClient(source_, message_.activity());
  StartRequests();
}

bool Session::Afford(size_t bytes) {
  if (intake_ == nullptr) return true;  // A greeting is small.
  if (bytes <= kFreeIntake) bytes = 0;
  if (bytes == afforded_) return true;
  const uint64_t total = *intake_ += bytes - std::exchange(afforded_, bytes);
  return bytes == 0 || total <= kMaxIntake;
}

void Session::OnWritten(bool ok) {
  if (outbox_->OnWritten(ok)) StartRequests();
}

void Session::StartRequests() {
  while (!outbox_->PauseIfCongested()) {
    if (next_request_ == message_.requests_size()) {
      if (message_.goodbye()) return core_.registry().End(*client_, absl::OkStatus());
      outbox_->Flush();
      message_ = {};
      return outbox_->Read();
    }
    Start(*message_.mutable_requests(next_request_++));
    if (next_request_ % kRequestsPerFlush == 0) outbox_->Flush();
  }
}

void Session::Start(proto::Request& request) {
  {
    const std::lock_guard lock(mutex_);
    if (waiting_calls_ >= kMaxWaitingCalls || waiting_bytes_ >= kMaxWaitingBytes) {
      // After a new Hello the client sends its calls again, and those that wait here are void.
      return outbox_->Break();
    }
    if (const auto first = waiting_.find(request.sequence()); first != waiting_.end()) {
      ++first->second;
      ++waiting_calls_;
      return;
    }
  }
  if (const auto& user = reach_->bearer().user) *request.mutable_credentials() = *user;
  Run(std::make_shared<RunningCall>(std::move(request), core_.tables().leases, client_->id()));
}

void Session::NoteWaiting(RunningCall& call) {
  if (call.waiting_bytes != 0) return;
  call.waiting_bytes = call.request.SpaceUsedLong();
  if (call.waiting_bytes > kFreeIntake) *(call.intake = intake_) += call.waiting_bytes;
  const std::lock_guard lock(mutex_);
  waiting_.emplace(call.request.sequence(), 0);
  ++waiting_calls_;
  waiting_bytes_ += call.waiting_bytes;
}

void Session::Run(const std::shared_ptr<RunningCall>& call) {
  std::optional<proto::Response> response;
  while (!(response =
               Execute(core_.tables(), *client_, *reach_, *outbox_, call->request, call->change))) {
    NoteWaiting(*call);
    const auto resume = [self = shared_from_this(), call] {
      self->Run(call);
      self->outbox_->Flush();
    };
    if (call->change.Await(resume)) return;
  }
  call->change.End();
  if (const Signer* const signer = core_.tables().signer) AddGrants(*signer, *response);
  if (response->changed()) response->set_position(core_.tables().store.position());
  if (response->has_error() || !NeedsSync(call->request))
    return Answer(*call, *std::move(response));

  NoteWaiting(*call);
  core_.tables().store.syncer().WhenDurable([self = shared_from_this(), call,
                                             response = *std::move(response)](
                                                const absl::Status& synced) mutable {
    // An error would say that nothing has changed. The client must come back and ask again.
    if (!synced.ok() && !call->request.has_sync()) return self->outbox_->Break();
    self->Answer(*call, synced.ok() ? std::move(response) : Failure(response.sequence(), synced));
    self->outbox_->Flush();
  });
}

void Session::Answer(RunningCall& call, proto::Response response) {
  core_.calls(call.request.call_case())
      .RecordSince(call.start_micros, monitoring::IsFault(response.error().code()));
  size_t repeats = 0;
  if (call.waiting_bytes != 0) {
    const std::lock_guard lock(mutex_);
    repeats = waiting_.extract(call.request.sequence()).mapped();
    waiting_calls_ -= 1 + repeats;
    waiting_bytes_ -= call.waiting_bytes;
  }
  const bool watch = response.has_conflict() && call.request.lock().notify();
  for (size_t i = 0; i < repeats; ++i) outbox_->AddResponse(response);
  outbox_->AddResponse(std::move(response));
  if (watch) core_.tables().locks.Watch(client_->id(), call.request.lock(), outbox_);
}

}  // namespace millrace::metad
