#include "stored/heal/mover.h"

#include <pthread.h>

#include <algorithm>

#include "common/clock.h"
#include "common/error.h"
#include "stored/heal/transfer.h"

namespace millrace::stored {
namespace {

constexpr size_t kMovers = 4;  // Only the first starts moves while clients are at work.
constexpr uint32_t kUnthrottled = 100;
constexpr absl::Duration kLongestRest = absl::Seconds(2);

}  // namespace

Mover::Mover(std::string cluster, std::shared_ptr<const Signer> signer, TargetId self, Store& store,
             Observations& observations, std::function<void()> on_result)
    : self_(self),
      store_(store),
      on_result_(std::move(on_result)),
      targets_({.cluster = std::move(cluster),
                .report_bad_chunk =
                    [&observations](BlobId blob, uint32_t chunk, TargetId target, const Grant&) {
                      observations.NoteBadCopy({blob, chunk, target});
                    },
                .background = true,
                .signer = std::move(signer)}) {}

Mover::~Mover() {
  {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_all();
  targets_.Close();
  threads_.clear();
}

void Mover::Follow(MoveOrders orders) {
  for (const proto::TargetInfo& target : orders.targets) targets_.Update(target);
  if (!orders.targets.empty()) targets_version_ = orders.targets_version;
  const std::scoped_lock lock(mutex_);
  std::set<Key> begun;
  waiting_.clear();
  for (proto::MoveOrder& order : orders.moves) {
    const Key key(order.to().id(), order.to().generation());
    if (begun_.contains(key)) {
      begun.insert(key);
    } else {
      waiting_.push_back(std::move(order));
    }
  }
  begun_ = std::move(begun);
  std::erase_if(results_, [&](const auto& result) { return !begun_.contains(result.first); });
  percent_ = std::clamp(orders.percent, 1U, kUnthrottled);
  while (threads_.size() < std::min(kMovers, orders.moves.size()))
    threads_.emplace_back(&Mover::Work, this, threads_.size());
  if (!orders.moves.empty()) changed_.notify_all();
}

std::vector<proto::MoveResult> Mover::results() const {
  const std::scoped_lock lock(mutex_);
  std::vector<proto::MoveResult> results;
  for (const auto& [key, outcome] : results_) {
    proto::MoveResult& result = results.emplace_back();
    result.set_blob(key.first);
    result.set_generation(key.second);
    if (!outcome.ok()) ToProto(outcome, result.mutable_error());
  }
  return results;
}

absl::Status Mover::Pace(const Key& key, absl::Time& resumed) {
  std::unique_lock lock(mutex_);
  const auto is_over = [&] { return stopping_ || !begun_.contains(key); };
  // Moves that began at full pace share what one thread is allowed.
  const size_t running = std::max<size_t>(begun_.size() - results_.size(), 1);
  const absl::Duration rest =
      (Clock::Real().Now() - resumed) * (running * kUnthrottled - percent_) / percent_;
  changed_.wait_for(lock, absl::ToChronoNanoseconds(std::min(rest, kLongestRest)),
                    [&] { return is_over() || percent_ == kUnthrottled; });
  resumed = Clock::Real().Now();
  return is_over() ? Error(ECANCELED) : absl::OkStatus();
}

void Mover::Work(size_t number) {
  pthread_setname_np(pthread_self(), "move");
  std::unique_lock lock(mutex_);
  while (true) {
    changed_.wait(lock, [&] {
      return stopping_ || (!waiting_.empty() && (number == 0 || percent_ == kUnthrottled));
    });
    if (stopping_) return;
    const proto::MoveOrder order = std::move(waiting_.front());
    waiting_.pop_front();
    const Key key(order.to().id(), order.to().generation());
    begun_.insert(key);
    lock.unlock();
    absl::Time resumed = Clock::Real().Now();
    const auto pace = [&] { return Pace(key, resumed); };
    absl::Status outcome =
        Transfer({.self = self_, .store = store_, .targets = targets_, .pace = pace}, order);
    if (outcome.ok()) outcome = pace();
    lock.lock();
    if (stopping_ || !begun_.contains(key)) continue;
    results_[key] = std::move(outcome);
    on_result_();
  }
}

}  // namespace millrace::stored
