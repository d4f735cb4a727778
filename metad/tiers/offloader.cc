#include "metad/tiers/offloader.h"

#include <algorithm>
#include <random>
#include <ranges>
#include <string_view>
#include <tuple>
#include <utility>

#include "common/error.h"
#include "common/tier_object.h"
#include "metad/targets/stored_blob.h"
#include "metad/targets/target.h"

namespace millrace::metad {
namespace {

constexpr size_t kWishesPerStep = 1024;
constexpr int kUploadsPerTarget = 2;
constexpr size_t kMaxObstacles = 1 << 16;
constexpr absl::Duration kLongestGathering = absl::Minutes(1);
constexpr absl::Duration kBetweenPasses = absl::Seconds(1);
constexpr absl::Duration kLongestObstacle = absl::Minutes(10);

// A counter could come round again in an old copy of the store, and overwrite an object.
uint64_t NewObjectId() {
  std::random_device device;
  return std::uniform_int_distribution<uint64_t>(1)(device);
}

proto::ObjectIndex IndexOf(const proto::UploadOrder& order) {
  proto::ObjectIndex index;
  index.set_tier(order.tier());
  index.set_object(order.object());
  for (const proto::BlobRecord& blob : order.blobs()) {
    index.add_blobs(blob.id());
    index.add_sizes(blob.size());
  }
  return index;
}

}  // namespace

absl::Status Offloader::Load() {
  const View& view = store_.latest();
  RETURN_IF_ERROR(view.ForEach<proto::OffloadWish>(
      Table::kWishes, [&](std::string_view, const proto::OffloadWish& wish) {
        if (TierTable::Entry* const tier = tiers_.Find(wish.tier())) ++tier->wishes;
        return absl::OkStatus();
      }));
  return view.ForEach<proto::UploadRecord>(
      Table::kUploads, [&](std::string_view key, const proto::UploadRecord& upload) {
        const proto::UploadOrder& order = upload.order();
        if (order.object() != KeyNumber(key, 0) || tier_object::MembersOf(IndexOf(order)).empty()) {
          return Damaged(key);
        }
        for (const proto::BlobRecord& blob : order.blobs()) claimed_.emplace(blob.id());
        uploads_[order.object()] = upload;
        return absl::OkStatus();
      });
}

absl::StatusOr<proto::OffloadWish> Offloader::WishFor(BlobId blob) const {
  proto::OffloadWish wish;
  RETURN_IF_ERROR(store_.latest().Find(Key(Table::kWishes, blob), wish).status());
  if (wish.policy() != 0 && !policies_.contains(wish.policy())) wish.Clear();
  return wish;
}

absl::Status Offloader::SetWish(Transaction& transaction, BlobId blob,
                                const proto::OffloadWish& wish) {
  proto::OffloadWish old;
  RETURN_IF_ERROR(store_.latest().Find(Key(Table::kWishes, blob), old).status());
  if (wish.tier() != 0) {
    transaction.Put(Key(Table::kWishes, blob), wish);
  } else if (old.tier() != 0) {
    transaction.Delete(Key(Table::kWishes, blob));
  }
  transaction.OnCommit([this, blob, from = old.tier(), to = wish.tier()] {
    if (TierTable::Entry* const tier = tiers_.Find(from)) --tier->wishes;
    if (TierTable::Entry* const tier = tiers_.Find(to)) ++tier->wishes;
    obstacles_.erase(blob);
    if (to == 0) return;
    wished_at_ = clock_.Now();
    Wake();
  });
  return absl::OkStatus();
}

void Offloader::Wake() { next_pass_ = absl::ZeroDuration(); }

uint32_t Offloader::FreeWorker(const TargetSet& workers) const {
  absl::flat_hash_map<uint32_t, int> loads;
  for (const auto& [object, upload] : uploads_) ++loads[upload.worker()];
  // They take turns, so that what one has failed at goes to another.
  const auto rank = [&](uint32_t worker) {
    return std::tuple(loads[worker], worker <= last_worker_, worker);
  };
  const auto best = std::ranges::min_element(workers, {}, rank);
  return best != workers.end() && loads[*best] < kUploadsPerTarget ? *best : 0;
}

absl::StatusOr<bool> Offloader::Step(const TargetSet& workers, bool expected) {
  if (!cursor_ && clock_.Now() >= next_pass_) {
    const auto has_wishes = [](const auto& tier) { return tier.second.wishes != 0; };
    if (std::ranges::any_of(tiers_.all(), has_wishes)) cursor_ = 0;
    next_pass_ = absl::InfiniteDuration();
  }
  RETURN_IF_ERROR(CallOff([&](const auto& upload) { return !workers.contains(upload.worker()); }));
  if (cursor_ && FreeWorker(workers) != 0) RETURN_IF_ERROR(ContinuePass(workers));
  if (cursor_) return FreeWorker(workers) != 0;

  const absl::Duration now = clock_.Now();
  const bool is_quiet = !expected && now - wished_at_ >= kQuiet && now < next_pass_;
  for (auto batch = batches_.begin(); batch != batches_.end();) {
    const uint32_t worker = FreeWorker(workers);
    if (worker == 0 || (!is_quiet && now - batch->second.since < kLongestGathering)) {
      ++batch;
      continue;
    }
    const auto taken = batches_.extract(batch++);
    RETURN_IF_ERROR(Begin(taken.key(), taken.mapped(), worker));
  }
  return false;
}

absl::Status Offloader::ContinuePass(const TargetSet& workers) {
  std::vector<BlobId> wished;
  RETURN_IF_ERROR(store_.latest().Scan(Key(Table::kWishes, cursor_.value_or(0)),
                                       KeyAfter(Key(Table::kWishes)),
                                       [&](std::string_view key, std::string_view) {
                                         wished.emplace_back(KeyNumber(key, 0));
                                         return wished.size() < kWishesPerStep;
                                       }));
  size_t uploads = uploads_.size();
  for (const BlobId id : wished) {
    cursor_ = id.value() + 1;
    if (claimed_.contains(id)) continue;
    if (const absl::Status status = Consider(id, workers); !status.ok()) {
      next_pass_ = std::min(next_pass_, clock_.Now() + kLongestObstacle);
      return status;
    }
    if (std::exchange(uploads, uploads_.size()) != uploads_.size() && FreeWorker(workers) == 0) {
      return absl::OkStatus();
    }
  }
  if (wished.size() < kWishesPerStep) cursor_.reset();
  return absl::OkStatus();
}

// It begins one upload at most, for which there must be a worker.
absl::Status Offloader::Consider(BlobId id, const TargetSet& workers) {
  ASSIGN_OR_RETURN(const proto::OffloadWish wish, WishFor(id));
  proto::StoredBlob blob;
  ASSIGN_OR_RETURN(const bool found, FindBlob(store_.latest(), id, blob));
  const TierTable::Entry* const tier = tiers_.Find(wish.tier());
  const uint64_t size = blob.record().size();
  if (!found || size == 0 || tier == nullptr || blob.record().tier().tier() == wish.tier()) {
    Transaction transaction(store_);
    RETURN_IF_ERROR(SetWish(transaction, id, {}));
    return transaction.Commit();
  }
  const absl::Duration now = clock_.Now();
  const auto obstacle = obstacles_.find(id);
  const bool has_failed = obstacle != obstacles_.end();
  if (tiers_.IsResting(*tier) || (has_failed && now < obstacle->second.until)) {
    next_pass_ = std::min(next_pass_, now + kBetweenPasses);
    return absl::OkStatus();
  }
  // One that keeps failing goes alone, so that it holds up no others.
  if (size > tier_object::kGatheredBytes / 2 || (has_failed && obstacle->second.failures > 1)) {
    return Begin(wish.tier(), {.blobs = {id}}, FreeWorker(workers));
  }
  Batch& batch = batches_[wish.tier()];
  Batch full;
  if (batch.blobs.size() == tier_object::kMaxMembers ||
      batch.bytes + size > tier_object::kGatheredBytes) {
    std::swap(full, batch);
  }
  if (batch.blobs.empty()) batch.since = now;
  batch.blobs.push_back(id);
  batch.bytes += size;
  claimed_.insert(id);
  return full.blobs.empty() ? absl::OkStatus() : Begin(wish.tier(), full, FreeWorker(workers));
}

absl::Status Offloader::Begin(uint64_t tier, const Batch& batch, uint32_t worker) {
  // Whatever is left out, or fails here, is met again by a later pass.
  for (const BlobId id : batch.blobs) claimed_.erase(id);
  next_pass_ = std::min(next_pass_, clock_.Now() + kBetweenPasses);
  proto::UploadRecord upload;
  proto::UploadOrder& order = *upload.mutable_order();
  proto::StoredBlob blob;
  for (const BlobId id : batch.blobs) {
    ASSIGN_OR_RETURN(const proto::OffloadWish wish, WishFor(id));
    ASSIGN_OR_RETURN(const bool found, FindBlob(store_.latest(), id, blob));
    if (found && wish.tier() == tier) *order.add_blobs() = blob.record();
  }
  if (order.blobs().empty()) return absl::OkStatus();
  order.set_tier(tier);
  order.set_object(NewObjectId());
  upload.set_worker(worker);
  Transaction transaction(store_);
  transaction.Put(Key(Table::kUploads, order.object()), upload);
  RETURN_IF_ERROR(transaction.Commit());
  for (const proto::BlobRecord& member : order.blobs()) claimed_.emplace(member.id());
  last_worker_ = worker;
  uploads_[order.object()] = upload;
  return absl::OkStatus();
}

void Offloader::Drop(Transaction& transaction, const proto::UploadOrder& order) {
  transaction.Delete(Key(Table::kUploads, order.object()));
  transaction.OnCommit([this, object = order.object()] {
    const auto upload = uploads_.extract(object);
    for (const auto& blob : upload.mapped().order().blobs()) claimed_.erase(BlobId(blob.id()));
    Wake();
  });
}

absl::StatusOr<uint64_t> Offloader::Swap(Transaction& transaction,
                                         const proto::UploadOrder& order) {
  return objects_.Admit(transaction, IndexOf(order),
                        [&](const proto::StoredBlob& blob) -> absl::StatusOr<bool> {
                          const BlobId id(blob.record().id());
                          if (WishFor(id).value_or(proto::OffloadWish()).tier() != order.tier())
                            return false;
                          RETURN_IF_ERROR(SetWish(transaction, id, {}));
                          return true;
                        });
}

void Offloader::NoteFailed(const proto::UploadOrder& order,
                           const proto::TierReport::Result& result) {
  const std::string because = PlainFailure(result.error().message());
  if (result.unreadable().empty()) {
    return tiers_.NoteUpload(order.tier(), because.empty() ? "an upload has failed" : because);
  }
  if (obstacles_.size() > kMaxObstacles) obstacles_.clear();
  for (const uint64_t id : result.unreadable() | std::views::take(order.blobs_size())) {
    Obstacle& obstacle = obstacles_[BlobId(id)];
    // The first time, it may only have moved.
    const absl::Duration pause = absl::Seconds((1 << std::min(obstacle.failures, 10)) - 1);
    obstacle = {.until = clock_.Now() + std::min(pause, kLongestObstacle),
                .failures = obstacle.failures + 1,
                .because = because};
  }
}

absl::Status Offloader::End(TargetId worker, const proto::TierReport::Result& result) {
  const auto found = uploads_.find(result.object());
  if (found == uploads_.end() || found->second.worker() != worker.value()) return absl::OkStatus();
  const proto::UploadOrder& order = found->second.order();
  Transaction transaction(store_);
  uint64_t swapped = 0;
  if (result.has_error()) {
    NoteFailed(order, result);
  } else {
    tiers_.NoteUpload(order.tier(), "");
    ASSIGN_OR_RETURN(swapped, Swap(transaction, order));
  }
  if (swapped == 0) objects_.Abandon(transaction, order.tier(), order.object());
  Drop(transaction, order);
  return transaction.Commit();
}

absl::Status Offloader::Exchange(TargetId target, const proto::TierReport& report,
                                 proto::TierOrders& orders) {
  for (const proto::TierReport::Result& result : report.uploaded()) {
    RETURN_IF_ERROR(End(target, result));
  }
  for (const auto& [object, upload] : uploads_) {
    if (upload.worker() == target.value()) *orders.add_uploads() = upload.order();
  }
  return absl::OkStatus();
}

absl::Status Offloader::CallOff(absl::FunctionRef<bool(const proto::UploadRecord&)> which) {
  Transaction transaction(store_);
  for (const auto& [object, upload] : uploads_) {
    if (!which(upload)) continue;
    objects_.Abandon(transaction, upload.order().tier(), object);
    Drop(transaction, upload.order());
  }
  return transaction.Commit();
}

absl::Status Offloader::Forget(std::optional<uint64_t> object) {
  Transaction transaction(store_);
  for (const auto& [id, upload] : uploads_) {
    if (object.value_or(id) == id) Drop(transaction, upload.order());
  }
  return transaction.Commit();
}

bool Offloader::UploadsTo(uint64_t tier) const {
  return std::ranges::any_of(
      uploads_, [&](const auto& upload) { return upload.second.order().tier() == tier; });
}

std::string Offloader::ObstacleTo(BlobId blob) const {
  const auto found = obstacles_.find(blob);
  return found != obstacles_.end() && found->second.failures > 1 ? found->second.because : "";
}

}  // namespace millrace::metad
