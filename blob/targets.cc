#include "blob/targets.h"

#include <algorithm>
#include <cmath>
#include <ranges>
#include <tuple>

#include "absl/strings/str_cat.h"
#include "common/clock.h"
#include "common/error.h"
#include "common/fork.h"
#include "common/limits.h"
#include "common/load.h"
#include "common/text.h"
#include "common/trust/token.h"
#include "common/warning.h"
#include "proto/activity.pb.h"
#include "proto/chunks.pb.h"

namespace millrace::blob {
namespace {

constexpr absl::Duration kPingInterval = absl::Milliseconds(250);
constexpr int kMaxDoublings = 3;
constexpr size_t kBytesPerWorker = 4 * kMiB;

void GrantAll(const Signer& signer, proto::ChunkRequest& request) {
  const auto grant_whole = [&](auto& item) {
    signer.SignRead(BlobId(item.blob()), Grant::Whole()).ToProto(item.mutable_grant());
  };
  signer.SignPass(Bearer(), *request.mutable_pass());
  if (request.has_list()) grant_whole(*request.mutable_list());
  if (request.has_read())
    std::ranges::for_each(*request.mutable_read()->mutable_ranges(), grant_whole);
  if (request.has_read_tier())
    std::ranges::for_each(*request.mutable_read_tier()->mutable_ranges(), grant_whole);
  if (request.has_search_tier()) {
    signer.SignRead(BlobId(), Grant::Whole())
        .ToProto(request.mutable_search_tier()->mutable_grant());
  }
  if (!request.has_write()) return;
  for (proto::NewChunk& chunk : *request.mutable_write()->mutable_chunks()) {
    chunk.set_grant(signer.SignWrite(BlobId(chunk.blob()), chunk.generation()));
  }
}

}  // namespace

void Targets::Close() {
  std::unique_lock opening(opening_);
  std::unique_lock lock(mutex_);
  closing_ = true;
  opening.unlock();
  unused_.wait(lock, [&] { return users_ == 0; });
  std::unique_ptr<fabric::Caller> caller = std::move(caller_);
  lock.unlock();
  caller.reset();
}

void Targets::Update(const proto::TargetInfo& info) {
  const std::scoped_lock lock(mutex_);
  Target& target = targets_[TargetId(info.id())];
  target.description = {.name = info.name(),
                        .host = info.host(),
                        .up = info.up(),
                        .closed = info.closed(),
                        .gone = info.gone()};
  std::vector<fabric::Address> addresses = {fabric::Address::FromProto(info.address())};
  for (const auto& more : info.more_addresses())
    addresses.push_back(fabric::Address::FromProto(more));
  if (addresses != target.addresses) target.keeps_to_first = false;
  target.addresses = std::move(addresses);
}

void Targets::SetPass(const proto::Pass& pass) {
  const std::scoped_lock lock(mutex_);
  pass_ = std::make_shared<const proto::Pass>(pass);
}

// A client keeps to one worker, and moves on to the next as its calls pile up. Only the first
// worker keeps its port across a restart.
const fabric::Address& Targets::Target::AddressFor(size_t client) const {
  if (keeps_to_first) return addresses.front();
  return addresses[(client + (backlog.waiting_bytes() / kBytesPerWorker)) % addresses.size()];
}

absl::Status Targets::Open() {
  const std::scoped_lock opening(opening_);
  std::unique_lock lock(mutex_);
  if (caller_ != nullptr || closing_) return absl::OkStatus();
  // A target that is down may have been on another provider.
  const auto model = std::ranges::max_element(
      targets_, {}, [](const auto& entry) { return entry.second.description.up; });
  if (model == targets_.end()) return Error(EHOSTUNREACH, "the cluster has no targets");
  const fabric::Address address = model->second.addresses.front();
  lock.unlock();
  auto caller = options_.open_caller(address);
  if (!caller.ok()) {
    return Error(EIO, absl::StrCat("cannot open the fabric: ", caller.status().message()));
  }
  lock.lock();
  caller_ = *std::move(caller);
  provider_ = address.provider;
  return absl::OkStatus();
}

absl::StatusOr<Targets::CallerUse> Targets::GetCaller() {
  std::shared_lock lock(mutex_);
  if (caller_ == nullptr && !closing_) {
    lock.unlock();
    RETURN_IF_ERROR(Open());
    lock.lock();
  }
  if (closing_) return Error(ECANCELED, "the client is closing");
  ++users_;
  return CallerUse(caller_.get(), {this});
}

void Targets::Release::operator()(fabric::Caller* /*caller*/) const {
  const std::shared_lock lock(targets->mutex_);
  if (--targets->users_ == 0 && targets->closing_) targets->unused_.notify_all();
}

absl::StatusOr<std::shared_ptr<fabric::Buffer>> Targets::Allocate(size_t size) {
  ASSIGN_OR_RETURN(const CallerUse caller, GetCaller());
  return caller->Allocate(size);
}

void Targets::Call(TargetId id, proto::ChunkRequest& request, fabric::Slice data, int attempt,
                   Callback done) {
  const absl::StatusOr<CallerUse> caller = GetCaller();
  std::shared_lock lock(mutex_);
  const auto target = targets_.find(id);
  const bool is_gone = target != targets_.end() && target->second.description.gone;
  if (!caller.ok() || target == targets_.end() || is_gone) {
    lock.unlock();
    // metad names a new target to this client within a renewal.
    const absl::Status absent = is_gone ? Error(ENOENT, Label(id) + " has been removed")
                                        : Error(EHOSTUNREACH, Label(id) + " is unknown");
    std::move(done)(caller.ok() ? absent : caller.status(), proto::ChunkReply::default_instance());
    return;
  }
  const fabric::Address address = target->second.AddressFor(client_);
  const Sent sent{.target = id,
                  .port = address.port,
                  .bytes = data.length,
                  .at = Clock::Real().Now(),
                  .waits_for_s3 = request.has_read_tier() || request.has_search_tier()};
  target->second.backlog.Begin(sent.bytes, sent.at);
  if (pass_ != nullptr) *request.mutable_pass() = *pass_;
  lock.unlock();
  if (options_.signer != nullptr) GrantAll(*options_.signer, request);

  request.set_protocol(kMaxProtocol);
  request.set_cluster(options_.cluster);
  request.set_target(id.value());
  request.set_background(options_.background);
  auto finish = [this, sent,
                 done = std::move(done)](absl::StatusOr<std::string_view> answer) mutable {
    proto::ChunkReply reply;
    absl::Status status = answer.status();
    if (status.ok()) {
      status = reply.ParseFromString(*answer) ? FromProto(reply.error())
                                              : Error(EPROTO, "its reply is malformed");
    }
    // A target that is full, or turns our pass down, is in good health. Any other refusal may come
    // from a stranger on its address.
    const int code = ErrnoOf(status);
    const bool healthy = status.ok() || (answer.ok() && (code == ENOSPC || code == EACCES));
    const bool queue_full = !answer.ok() && ErrnoOf(status) == EAGAIN;
    NoteOutcome(sent, healthy || queue_full ? absl::OkStatus() : status, /*served=*/status.ok());
    if (!status.ok() && (answer.ok() || ErrnoOf(status) != kRelayEnded)) {
      status = Error(healthy ? code : EHOSTUNREACH,
                     absl::StrCat(Label(sent.target), ": ", status.message()));
    }
    std::move(done)(status, reply);
  };
  if (sent.waits_for_s3) attempt = kMaxDoublings;
  (*caller)->Call(address, request.SerializeAsString(), std::move(data),
                  options_.patience * (1 << std::min(attempt, kMaxDoublings)), std::move(finish));
}

void Targets::NoteOutcome(const Sent& sent, const absl::Status& failure, bool served) {
  const TargetId id = sent.target;
  const absl::Time now = Clock::Real().Now();
  std::shared_lock shared(mutex_);
  Target& target = targets_.at(id);
  const absl::Duration busy = target.backlog.End(sent.bytes, now, /*answered=*/failure.ok());
  if (Tally& tally = target.tally; !failure.ok()) {
    if (!closing_ && ErrnoOf(failure) != kRelayEnded) ++tally.failures;
  } else if (served && !sent.waits_for_s3) {
    tally.bytes += sent.bytes;
    tally.wait_micros += absl::ToInt64Microseconds(now - sent.at);
    tally.busy_micros += std::max<int64_t>(absl::ToInt64Microseconds(busy), 0);
    ++tally.calls;
  }
  if (failure.ok() && !target.suspect) return;
  shared.unlock();
  std::unique_lock lock(mutex_);
  // A call from before a restart may fail after the news of it, and says nothing of the new
  // workers.
  target.keeps_to_first |=
      !failure.ok() && std::ranges::count(std::span(target.addresses).subspan(1), sent.port,
                                          &fabric::Address::port) != 0;
  if (closing_ || std::exchange(target.suspect, !failure.ok()) == !failure.ok()) return;
  target.next_ping = Clock::Real().Now() + kPingInterval;
  lock.unlock();
  Warn(failure.ok() ? Label(id) + " answers again"
                    : absl::StrCat(Label(id), " is passed over for now: ", failure.message()));
}

int Targets::Choose(std::span<const TargetId> copies, uint32_t tried, const Planned& planned) {
  int best = -1;
  bool met_suspect = false;
  const absl::Time now = Clock::Real().Now();
  {
    const std::shared_lock lock(mutex_);
    std::tuple<bool, double> lowest_cost;
    for (int copy = 0; copy < std::ssize(copies); ++copy) {
      if (((tried >> copy) & 1) != 0) continue;
      std::tuple<bool, double> cost = {true, HUGE_VAL};
      if (const auto found = targets_.find(copies[copy]); found != targets_.end()) {
        const Target& target = found->second;
        const auto more = planned.find(copies[copy]);
        cost = {!target.is_healthy(),
                target.backlog.Cost(more == planned.end() ? 0 : more->second, now)};
        met_suspect |= target.suspect && !target.description.gone;
      }
      if (best < 0 || cost < lowest_cost) std::tie(best, lowest_cost) = std::tie(copy, cost);
    }
  }
  if (met_suspect) PingSuspects();
  return best;
}

bool Targets::IsHealthy(TargetId id) const {
  const std::shared_lock lock(mutex_);
  const auto found = targets_.find(id);
  return found != targets_.end() && found->second.is_healthy();
}

bool Targets::AnyIsClosed(std::span<const TargetId> ids) const {
  const std::shared_lock lock(mutex_);
  return std::ranges::any_of(ids, [this](TargetId id) {
    const auto found = targets_.find(id);
    return found != targets_.end() && found->second.description.closed;
  });
}

bool Targets::IsFarAhead(TargetId one, TargetId other) const {
  const std::shared_lock lock(mutex_);
  const auto first = targets_.find(one);
  const auto second = targets_.find(other);
  if (first == targets_.end() || second == targets_.end() || !first->second.is_healthy())
    return false;
  const Backlog& ahead = first->second.backlog;
  const Backlog& behind = second->second.backlog;
  return ahead.waiting_bytes() == 0 || 4 * ahead.SecondsWaiting() <= behind.SecondsWaiting();
}

std::vector<TargetId> Targets::Ids() const {
  const std::shared_lock lock(mutex_);
  const auto ids = std::views::keys(targets_);
  return {ids.begin(), ids.end()};
}

std::vector<TargetId> Targets::Some(size_t count) {
  std::vector<TargetId> healthy;
  std::vector<TargetId> others;
  bool met_suspect = false;
  {
    const std::shared_lock lock(mutex_);
    for (const auto& [id, target] : targets_) {
      if (target.description.gone) continue;
      (target.is_healthy() ? healthy : others).push_back(id);
      met_suspect |= target.suspect;
    }
  }
  if (met_suspect) PingSuspects();
  std::vector<TargetId>& chosen = healthy.empty() ? others : healthy;
  if (chosen.empty()) return {};
  std::ranges::rotate(chosen, chosen.begin() + static_cast<ptrdiff_t>(++turn_ % chosen.size()));
  chosen.resize(std::min(count, chosen.size()));
  return std::move(chosen);
}

std::string Targets::provider() const {
  const std::shared_lock lock(mutex_);
  return provider_;
}

std::vector<TargetId> Targets::Suspects() {
  std::vector<TargetId> suspects;
  {
    const std::shared_lock lock(mutex_);
    for (const auto& [id, target] : targets_) {
      if (target.suspect && !target.description.gone) suspects.push_back(id);
    }
  }
  if (!suspects.empty()) PingSuspects();
  return suspects;
}

void Targets::PingSuspects() {
  const absl::Time now = Clock::Real().Now();
  std::vector<TargetId> due;
  {
    const std::scoped_lock lock(mutex_);
    for (auto& [id, target] : targets_) {
      if (!target.suspect || target.pinging || now < target.next_ping) continue;
      target.pinging = true;
      target.next_ping = now + kPingInterval;
      due.push_back(id);
    }
  }
  for (const TargetId id : due) {
    proto::ChunkRequest request;
    request.mutable_ping();
    Call(id, request, {}, 0, [this, id](const absl::Status&, const proto::ChunkReply&) {
      const std::scoped_lock lock(mutex_);
      targets_.at(id).pinging = false;
    });
  }
}

size_t Targets::count() const {
  const std::shared_lock lock(mutex_);
  return targets_.size();
}

Targets::Description Targets::Describe(TargetId id) const {
  const std::shared_lock lock(mutex_);
  const auto found = targets_.find(id);
  return found == targets_.end() ? Description() : found->second.description;
}

std::string Targets::Label(TargetId id) const {
  const std::string name = Describe(id).name;
  return absl::StrCat("target ", id.value(), name.empty() ? "" : " " + Quote(name));
}

void Targets::Report(proto::Activity& activity) {
  const std::shared_lock lock(mutex_);
  std::vector<TargetId> used;
  for (const auto& [id, target] : targets_) {
    if (target.tally.calls != 0 || target.tally.failures != 0) used.push_back(id);
  }
  const uint32_t first = last_reported_ + 1;
  std::ranges::sort(used, {}, [&](TargetId id) { return id.value() - first; });  // It wraps round.
  for (const TargetId id : used | std::views::take(kMaxTargetsInReport)) {
    Tally& tally = targets_.at(id).tally;
    proto::Activity::Target& entry = *activity.add_targets();
    entry.set_id(last_reported_ = id.value());
    proto::Load& load = *entry.mutable_load();
    load.set_operations(tally.calls.exchange(0));
    load.set_errors(tally.failures.exchange(0));
    load.set_read_bytes(tally.bytes.exchange(0));
    load.set_wait_us(tally.wait_micros.exchange(0));
    load.set_busy_us(tally.busy_micros.exchange(0));
  }
}

void Targets::ReportBadChunk(BlobId blob, uint32_t chunk, TargetId target,
                             const Grant& grant) const {
  if (options_.report_bad_chunk) options_.report_bad_chunk(blob, chunk, target, grant);
}

}  // namespace millrace::blob
