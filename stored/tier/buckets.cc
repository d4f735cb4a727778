#include "stored/tier/buckets.h"

#include <utility>

#include "common/error.h"

namespace millrace::stored {
namespace {

constexpr absl::Duration kSilenceOfRead = absl::Seconds(5);
constexpr absl::Duration kSilenceOfErrand = absl::Seconds(15);

std::function<bool()>& ThisThreadIsOver() {
  thread_local std::function<bool()> is_over;
  return is_over;
}

}  // namespace

Interruption::Interruption(std::function<bool()> is_over) {
  ThisThreadIsOver() = std::move(is_over);
}

Interruption::~Interruption() { ThisThreadIsOver() = nullptr; }

void Buckets::Follow(const proto::TierOrders& orders) {
  decltype(known_) known;
  const std::scoped_lock lock(mutex_);
  if (std::exchange(version_, orders.tiers_version()) == orders.tiers_version()) return;
  for (const proto::Tier& tier : orders.tiers()) {
    for (const Use use : {Use::kReads, Use::kErrands}) {
      known[{tier.id(), use}] = std::make_shared<Known>(tier);
    }
  }
  known_.swap(known);
}

uint64_t Buckets::version() const {
  const std::scoped_lock lock(mutex_);
  return version_;
}

std::unique_ptr<s3::Bucket> Buckets::OpenAtS3(const s3::Bucket::Options& options) {
  std::call_once(library_once_, [this] { library_ = s3::KeepLibrary(); });
  return s3::Bucket::Open(options);
}

absl::StatusOr<std::shared_ptr<s3::TierBucket>> Buckets::Open(uint64_t tier, Use use) {
  std::unique_lock lock(mutex_);
  const auto found = known_.find({tier, use});
  if (found == known_.end()) return Error(EAGAIN, "metad has not told this target of the tier");
  const std::shared_ptr<Known> known = found->second;
  lock.unlock();
  std::call_once(known->once, [&] {
    const s3::TierBucket::Options options = {
        .cluster = cluster_,
        .silence = use == Use::kReads ? kSilenceOfRead : kSilenceOfErrand,
        .interrupted = [] { return ThisThreadIsOver() && ThisThreadIsOver()(); },
        .open = open_ ? open_ : std::bind_front(&Buckets::OpenAtS3, this)};
    known->bucket = std::make_shared<s3::TierBucket>(known->tier, options);
  });
  return known->bucket;
}

}  // namespace millrace::stored
