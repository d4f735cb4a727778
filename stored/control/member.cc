#include "stored/control/member.h"

#include <pthread.h>
#include <spdlog/spdlog.h>

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "common/clock.h"
#include "common/error.h"

namespace millrace::stored {
namespace {

constexpr absl::Duration kRegistrationRetry = absl::Milliseconds(100);

// Between heartbeats that report finished orders, so that a metad that repeats them, as it must
// while it cannot write, does not make the two spin.
constexpr absl::Duration kMinHeartbeatInterval = absl::Milliseconds(10);

constexpr absl::Duration kHurriedInterval = absl::Milliseconds(100);

// Whether metad has turned this target down, as opposed to being away or in trouble itself.
bool IsRefusal(const absl::Status& status) {
  const int code = ErrnoOf(status);
  return code != 0 && code != EAGAIN && code != EIO && code != ENOSPC;
}

}  // namespace

Member::~Member() {
  if (!heartbeats_.joinable()) return;
  heartbeats_ = {};
  deletes_ = {};
  errands_.reset();
  mover_.reset();
  scrubber_.reset();
  Beat(/*stopping=*/true, {}).IgnoreError();  // Otherwise metad notices the silence.
  guard_.Save().IgnoreError();                // The store has complained.
}

absl::Status Member::Join(const std::function<bool()>& give_up) {
  while (true) {
    const absl::Status status = Beat(/*stopping=*/false, {});
    if (IsRefusal(status)) return WithContext(status, "metad refuses this target");
    LogContact(status);
    if (target()) break;
    if (give_up && give_up()) return Error(ECANCELED, "stopped before metad answered");
    absl::SleepFor(kRegistrationRetry);
  }
  // A target that has its id serves reads even if it cannot write.
  if (const absl::Status saved = guard_.Save(); !store_.membership().target) return saved;
  mover_.emplace(options_.cluster, options_.signer, target(), store_, observations_,
                 [this] { ReportSoon(); });
  if (options_.tiers != nullptr) {
    errands_.emplace(
        options_.tiers->buckets, mover_->targets(), [this] { return guard_.CheckMayDelete(); },
        [this] { ReportSoon(); });
  }
  scrubber_.emplace(options_.scrub, target(), store_, observations_, complaints_);
  heartbeats_ = std::jthread([this](const std::stop_token& stop) { SendHeartbeats(stop); });
  deletes_ = std::jthread([this](const std::stop_token& stop) { CarryOutOrders(stop); });
  return absl::OkStatus();
}

void Member::ReportSoon() {
  const std::scoped_lock lock(mutex_);
  report_now_ = true;
  orders_done_.notify_one();
}

void Member::WatchDrive() {
  Traffic& traffic = observations_.traffic();
  traffic.drive_reads.Look(Clock::Real().Now());
  traffic.drive_writes.Look(Clock::Real().Now());
  if (!traffic.drive_is_hung()) return complaints_.Withdraw(Topic::kHung);
  complaints_.Raise(Topic::kHung,
                    "its drive has stopped answering: see the kernel's log. If it stays so, stop "
                    "this daemon, so that its data is copied anew");
}

Metad::Report Member::MakeReport(bool stopping) {
  WatchDrive();
  Metad::Report report = {.membership = guard_.membership(),
                          .problems = complaints_.problems(),
                          .warnings = complaints_.warnings(),
                          .stopping = stopping};
  {
    const std::scoped_lock lock(mutex_);
    report.done.assign(done_.begin(), done_.end());
    report_now_ = false;
  }
  report.usage = store_.usage();
  report.trusts = told_to_trust_ && guard_.HasSavedTrustIn(report.membership.journal_position);
  if (mover_) {
    report.moved = mover_->results();
    report.targets_version = mover_->targets_version();
  }
  if (options_.tiers != nullptr) {
    proto::TierReport& tiers = report.tiers.emplace();
    tiers.set_tiers_version(options_.tiers->buckets.version());
    if (errands_) errands_->AddResults(tiers);
    options_.tiers->log.Take(Clock::Real().Now(), tiers);
  }
  // After the results, so that no copy is reported bad after the move that has mended it.
  report.observed = observations_.Take();
  return report;
}

absl::Status Member::Beat(bool stopping, const std::stop_token& stop) {
  const Metad::Report report = MakeReport(stopping);
  absl::StatusOr<Metad::Answer> answered = metad_.SendHeartbeat(report, stop);
  hurry_ = answered.ok() && answered->hurry;
  if (!answered.ok()) observations_.PutBack(report.observed);
  if (!answered.ok() && report.tiers) options_.tiers->log.PutBack(*report.tiers);
  ASSIGN_OR_RETURN(Metad::Answer answer, std::move(answered));
  const TargetId known = report.membership.target;
  if (!answer.target || (known && answer.target != known)) {
    return Error(EPROTO, absl::StrCat("it answered for target ", answer.target.value()));
  }
  guard_.SetTarget(answer.target);
  told_to_trust_ = answer.trust;
  answer.trust ? guard_.Trust(answer.journal_position)
               : guard_.Observe(report.membership, answer.journal_position);
  if (mover_) mover_->Follow(std::move(answer.moves));
  if (options_.tiers != nullptr) {
    options_.tiers->buckets.Follow(answer.tiers);
    options_.tiers->log.Follow(answer.tiers);
  }
  if (errands_) errands_->Follow(answer.tiers);

  const std::scoped_lock lock(mutex_);
  for (const DeleteOrder& order : report.done) done_.erase(order);
  sweep_now_ |= answer.sweep;
  orders_ = std::move(answer.orders);
  std::erase_if(orders_, [this](const DeleteOrder& order) { return done_.contains(order); });
  if (!orders_.empty()) orders_given_.notify_one();
  return absl::OkStatus();
}

void Member::LogContact(const absl::Status& status) {
  if (std::exchange(contact_errno_, ErrnoOf(status)) == ErrnoOf(status)) return;
  if (status.ok()) {
    spdlog::info("metad answers");
  } else if (IsRefusal(status)) {
    spdlog::error("metad refuses this target: {}; trying on", status.message());
  } else {
    spdlog::warn("{}; trying on", status.message());
  }
}

void Member::SendHeartbeats(const std::stop_token& stop) {
  pthread_setname_np(pthread_self(), "heartbeat");
  while (true) {
    absl::SleepFor(kMinHeartbeatInterval);
    {
      std::unique_lock lock(mutex_);
      const absl::Duration interval = hurry_
                                          ? std::min(kHurriedInterval, options_.heartbeat_interval)
                                          : options_.heartbeat_interval;
      orders_done_.wait_for(lock, stop, absl::ToChronoNanoseconds(interval - kMinHeartbeatInterval),
                            [this] { return report_now_; });
    }
    if (stop.stop_requested()) return;
    const absl::Status status = Beat(/*stopping=*/false, stop);
    if (!stop.stop_requested()) LogContact(status);
  }
}

void Member::CarryOutOrders(const std::stop_token& stop) {
  pthread_setname_np(pthread_self(), "delete");
  const Clock& clock = Clock::Real();
  Sweeper sweeper(options_.sweep, store_, metad_, guard_, clock.Now());
  for (absl::Time next_step = clock.Now(); !stop.stop_requested();) {
    std::unique_lock lock(mutex_);
    const absl::Duration pause = std::min(next_step - clock.Now(), options_.heartbeat_interval);
    orders_given_.wait_for(lock, stop, absl::ToChronoNanoseconds(pause),
                           [this] { return !orders_.empty(); });
    const std::vector<DeleteOrder> orders = std::exchange(orders_, {});
    if (std::exchange(sweep_now_, false)) sweeper.Hasten(clock.Now());
    lock.unlock();

    // Failures have been complained of, and each of these comes round again.
    guard_.Save().IgnoreError();
    const bool deleted = !orders.empty() && guard_.Delete(orders).ok();
    store_.Reclaim().IgnoreError();
    if (deleted) {
      lock.lock();
      done_.insert(orders.begin(), orders.end());
      std::erase_if(orders_, [this](const DeleteOrder& order) { return done_.contains(order); });
      lock.unlock();
      ReportSoon();
    }
    next_step = sweeper.Step(clock.Now(), stop);
  }
}

}  // namespace millrace::stored
