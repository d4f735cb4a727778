#include "stored/tier/read_log.h"

#include <algorithm>

namespace millrace::stored {
namespace {

constexpr size_t kMaxRememberedReads = 1 << 20;
constexpr size_t kReadsPerReport = 8192;
constexpr size_t kMaxFetched = 4096;
constexpr size_t kMaxDeparted = 1 << 16;

}  // namespace

void ReadLog::NoteReads(std::span<const BlobId> blobs) {
  if (!wants_reads()) return;
  const std::scoped_lock lock(mutex_);
  if (read_in_period_.size() >= kMaxRememberedReads) read_in_period_.clear();
  for (const BlobId blob : blobs) {
    if (unreported_.size() >= kMaxRememberedReads) return;
    if (read_in_period_.insert(blob).second) unreported_.push_back(blob.value());
  }
}

void ReadLog::NoteFetch(BlobId blob, uint64_t object) {
  NoteReads({&blob, 1});
  const std::scoped_lock lock(mutex_);
  if (fetched_.size() < kMaxFetched) fetched_.emplace(blob.value(), object);
}

bool ReadLog::HasDeparted(BlobId blob, uint64_t object) const {
  const std::scoped_lock lock(mutex_);
  return departed_.contains({blob.value(), object});
}

void ReadLog::NoteContact(uint64_t tier, const absl::Status& outcome) {
  const std::scoped_lock lock(mutex_);
  std::string& failure = failures_[tier];
  if (!outcome.ok()) failure = outcome.message();
}

void ReadLog::NoteMissing(BlobId blob, const proto::TierPlace& place, const absl::Status& outcome) {
  const std::scoped_lock lock(mutex_);
  proto::TierReport::Contact& contact = missing_[place.tier()];
  contact.set_tier(place.tier());
  contact.set_failure(outcome.message());
  contact.mutable_missed()->set_blob(blob.value());
  contact.mutable_missed()->set_object(place.object());
}

void ReadLog::Take(absl::Time now, proto::TierReport& report) {
  const std::scoped_lock lock(mutex_);
  if (now - period_began_ >= absl::Seconds(period_seconds_.load())) {
    period_began_ = now;
    read_in_period_.clear();
  }
  for (size_t left = std::min(unreported_.size(), kReadsPerReport); left > 0; --left) {
    report.add_read(unreported_.front());
    unreported_.pop_front();
  }
  for (const auto& [blob, object] : std::exchange(fetched_, {})) {
    proto::BlobInObject& place = *report.add_fetched();
    place.set_blob(blob);
    place.set_object(object);
  }
  for (const auto& [tier, failure] : std::exchange(failures_, {})) {
    proto::TierReport::Contact& contact = *report.add_contacts();
    contact.set_tier(tier);
    contact.set_failure(failure);
  }
  for (const auto& [tier, contact] : std::exchange(missing_, {})) *report.add_contacts() = contact;
}

void ReadLog::PutBack(const proto::TierReport& report) {
  const std::scoped_lock lock(mutex_);
  unreported_.insert(unreported_.begin(), report.read().begin(), report.read().end());
}

void ReadLog::Follow(const proto::TierOrders& orders) {
  period_seconds_ = orders.read_period_seconds();
  const std::scoped_lock lock(mutex_);
  if (std::exchange(tiers_version_, orders.tiers_version()) != orders.tiers_version() ||
      departed_.size() >= kMaxDeparted) {
    departed_.clear();
  }
  for (const proto::BlobInObject& place : orders.departed()) {
    departed_.emplace(place.blob(), place.object());
  }
}

}  // namespace millrace::stored
