#include "fabric/serving/outbox.h"

#include <span>
#include <utility>

#include "common/error.h"
#include "fabric/transport/gather.h"

namespace millrace::fabric {
namespace {

// Enough to fill a link. It is also all that a frozen peer can pin, as providers queue without end.
constexpr Outbox::Load kMaxInFlight{.operations = 64, .bytes = size_t{8} << 20};

}  // namespace

void Outbox::Add(Job job, absl::Time now) {
  if (entries_.empty()) last_progress_ = now;
  entries_.push_back({.job = std::move(job)});
}

absl::Status Outbox::Pump(Endpoint& endpoint, fi_addr_t peer, absl::Time now) {
  if (!backoff_.Allows(now)) return absl::OkStatus();
  while (next_to_post_ < first_ + entries_.size() &&
         in_flight_.operations < kMaxInFlight.operations && in_flight_.bytes < kMaxInFlight.bytes) {
    Entry& entry = entries_[next_to_post_ - first_];
    const bool message_is_next = entry.next_transfer == entry.job.transfers.size();
    if (message_is_next && entry.in_flight > 0 && !endpoint.orders_writes()) break;
    ASSIGN_OR_RETURN(const bool posted, PostNext(endpoint, peer, entry));
    if (!posted) {
      backoff_.Fail(now);
      return absl::OkStatus();
    }
    if (entry.all_posted()) ++next_to_post_;
  }
  backoff_.Reset();
  return absl::OkStatus();
}

absl::StatusOr<bool> Outbox::PostNext(Endpoint& endpoint, fi_addr_t peer, Entry& entry) {
  Job& job = entry.job;
  Endpoint::Tag tag{.owner = owner_, .job = next_to_post_};
  absl::StatusOr<bool> posted = false;
  auto rest = std::span<const Exchange::Transfer>(job.transfers).subspan(entry.next_transfer);
  if (!rest.empty()) {
    const Batch batch = Gather(rest, endpoint.limits());
    tag.bytes = batch.bytes;
    posted = endpoint.Transfer(peer, job.direction, batch, job.remote, tag);
  } else if (job.header) {
    tag.bytes = job.body.size();
    posted = endpoint.Send(peer, *job.header, job.body, tag);
  }
  if (!posted.ok() || !*posted) return posted;

  if (entry.next_transfer == job.transfers.size()) job.header.reset();
  entry.next_transfer = job.transfers.size() - rest.size();
  ++entry.in_flight;
  ++in_flight_.operations;
  in_flight_.bytes += tag.bytes;
  return true;
}

absl::Status Outbox::Complete(const Endpoint::Completion& completion, absl::Time now) {
  const bool abandoned = completion.tag.job < first_;
  Load& load = abandoned ? abandoned_ : in_flight_;
  --load.operations;
  load.bytes -= completion.tag.bytes;
  if (abandoned) return absl::OkStatus();
  if (completion.failed) return Error(ECONNRESET, "the connection to the caller broke");

  last_progress_ = now;
  backoff_.Reset();
  Entry& entry = entries_[completion.tag.job - first_];
  if (--entry.in_flight > 0 || !entry.all_posted()) return absl::OkStatus();
  entry.job.transfers.clear();
  entry.next_transfer = 0;
  if (entry.job.done) std::exchange(entry.job.done, nullptr)(absl::OkStatus());
  while (first_ < next_to_post_ && entries_.front().in_flight == 0) {
    entries_.pop_front();
    ++first_;
  }
  return absl::OkStatus();
}

absl::Status Outbox::CheckProgress(const ServerTuning& tuning, absl::Time now) const {
  const absl::Duration limit = in_flight_.operations > 0 ? tuning.stall : tuning.unreachable;
  if (entries_.empty() || now - last_progress_ < limit) return absl::OkStatus();
  return Error(ETIMEDOUT, "the caller has stalled or gone");
}

void Outbox::Abandon(const absl::Status& why) {
  for (Entry& entry : entries_) {
    if (entry.job.done) std::move(entry.job.done)(why);
  }
  first_ = next_to_post_ = first_ + entries_.size();
  entries_.clear();
  abandoned_.operations += in_flight_.operations;
  abandoned_.bytes += in_flight_.bytes;
  in_flight_ = {};
  backoff_.Reset();
}

}  // namespace millrace::fabric
