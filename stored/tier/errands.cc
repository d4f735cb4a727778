#include "stored/tier/errands.h"

#include <pthread.h>

#include <algorithm>

#include "common/error.h"
#include "stored/tier/upload.h"

namespace millrace::stored {
namespace {

constexpr size_t kErrandThreads = 4;  // metad lists two uploads at most.

}  // namespace

Errands::~Errands() {
  {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_all();
  threads_.clear();
}

void Errands::Follow(const proto::TierOrders& orders) {
  const std::scoped_lock lock(mutex_);
  decltype(begun_) begun;
  waiting_.clear();
  const auto take = [&](const Key& key, const auto& errand) {
    if (auto known = begun_.extract(key)) {
      begun.insert(std::move(known));
    } else if (!begun.contains(key)) {
      waiting_.emplace_back(key, errand);
    }
  };
  for (const proto::UploadOrder& upload : orders.uploads()) take({upload.object(), {}}, upload);
  for (const proto::ObjectDeletion& deletion : orders.deletions()) {
    take({deletion.object(), deletion.due()}, deletion);
  }
  begun_ = std::move(begun);
  if (waiting_.empty()) return;
  while (threads_.size() < kErrandThreads) threads_.emplace_back(&Errands::Work, this);
  changed_.notify_all();
}

void Errands::AddResults(proto::TierReport& report) const {
  const std::scoped_lock lock(mutex_);
  for (const auto& [key, result] : begun_) {
    if (result) *(key.second ? report.add_deleted() : report.add_uploaded()) = *result;
  }
}

absl::Status Errands::CarryOut(const Errand& errand, const std::function<bool()>& is_over,
                               Result& result) {
  const Interruption interruption(is_over);
  const uint64_t tier = std::visit([](const auto& order) { return order.tier(); }, errand);
  ASSIGN_OR_RETURN(const auto bucket, buckets_.Open(tier, Buckets::Use::kErrands));
  if (const auto* upload = std::get_if<proto::UploadOrder>(&errand)) {
    std::vector<uint64_t> unreadable;
    absl::Status status = Upload(*upload, targets_, *bucket, is_over, unreadable);
    result.mutable_unreadable()->Assign(unreadable.begin(), unreadable.end());
    return status;
  }
  RETURN_IF_ERROR(may_delete_());
  return bucket->Delete(result.object());
}

void Errands::Work() {
  pthread_setname_np(pthread_self(), "tier errand");
  std::unique_lock lock(mutex_);
  while (true) {
    changed_.wait(lock, [&] { return stopping_ || !waiting_.empty(); });
    if (stopping_) return;
    const auto [key, errand] = std::move(waiting_.front());
    waiting_.pop_front();
    begun_.try_emplace(key);
    lock.unlock();
    const auto is_over = [this, &key] {
      const std::scoped_lock asking(mutex_);
      return stopping_ || !begun_.contains(key);
    };
    Result result;
    result.set_object(key.first);
    const absl::Status outcome = CarryOut(errand, is_over, result);
    if (!outcome.ok()) ToProto(outcome, result.mutable_error());
    lock.lock();
    if (stopping_ || !begun_.contains(key)) continue;
    begun_[key] = std::move(result);
    on_result_();
  }
}

}  // namespace millrace::stored
