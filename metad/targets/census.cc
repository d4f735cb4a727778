#include "metad/targets/census.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <bit>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "common/error.h"
#include "common/stripes.h"
#include "metad/targets/stored_blob.h"

namespace millrace::metad {
namespace {

constexpr int kBlobsPerStep = 1024;
constexpr int kStepsPerCount = 64;
// Blobs that cannot be mended keep their marks, and so have an allowance of their own.
constexpr uint64_t kMaxBadCopies = 16384;
constexpr uint64_t kMaxHopelessBlobs = 65536;
constexpr uint64_t kCopiesPerHopelessBlob = 8;

uint64_t MostBadCopies(uint64_t hopeless) {
  return kMaxBadCopies + (kCopiesPerHopelessBlob * std::min(hopeless, kMaxHopelessBlobs));
}

}  // namespace

absl::Status Census::Load() {
  return store_.latest().ForEach<proto::Counter>(
      Table::kBadChunks, [&](std::string_view key, const proto::Counter&) {
        const BlobId id(KeyNumber(key, 0));
        proto::StoredBlob blob;
        if (FindBlob(store_.latest(), id, blob).value_or(false)) {
          bad_[id].record = blob.record();
          bad_[id].copies.emplace(KeyNumber(key, 1), KeyNumber(key, 2));
          ++bad_copies_;
          if (!hopeless_.contains(id)) Classify(id);
        }
        return absl::OkStatus();
      });
}

void Census::Classify(BlobId id) {
  const auto bad = bad_.find(id);
  if (bad == bad_.end() || IsReadable(bad->second.record, {}, bad->second.copies)) {
    hopeless_.erase(id);
  } else {
    hopeless_.insert(id);
  }
}

bool Census::CanRead(Transaction& transaction, const proto::BlobRecord& blob,
                     const TargetSet& absent) const {
  transaction.LockBlobs();
  if (bad_copies_ >= MostBadCopies(hopeless_.size())) return false;  // Reports are being dropped.
  const auto bad = bad_.find(BlobId(blob.id()));
  return bad == bad_.end() ? IsReadable(blob, absent)
                           : IsReadable(blob, absent, bad->second.copies);
}

void Census::Tally(const proto::BlobRecord& blob, const BadCopies& bad, int step,
                   BlobCounts& counts) const {
  const auto is_absent = [&](uint32_t target) {
    return absences_.down.contains(target) || absences_.removed.contains(target);
  };
  if (std::cmp_equal(SpareOf(blob, is_absent, bad), LossesSurvived(blob))) return;
  (IsReadable(blob, absences_.down, bad) ? counts.degraded : counts.lost) += step;
}

void Census::Recount(Transaction& transaction, const proto::BlobRecord& blob, int step) {
  transaction.LockBlobs();
  if (absences_.empty() || blob.id() >= counted_below_) return;
  transaction.OnCommit([this, blob, step] { Tally(blob, {}, step, counts_); });
}

void Census::NoteCommitted(Transaction& transaction, const proto::BlobRecord& blob) {
  Recount(transaction, blob, 1);
}

void Census::NoteReleased(Transaction& transaction, const proto::BlobRecord& blob) {
  NoteMoved(transaction, blob, proto::BlobRecord::default_instance(), {});
}

void Census::NoteMoved(Transaction& transaction, const proto::BlobRecord& from,
                       const proto::BlobRecord& to, const BadCopies& rewritten) {
  Recount(transaction, from, -1);
  if (to.id() != 0) Recount(transaction, to, 1);
  const auto bad = bad_.find(BlobId(from.id()));
  if (bad == bad_.end()) return;
  BadCopies still;
  for (const auto& [chunk, target] : bad->second.copies) {
    if (Covers(ShareOf(to, target), chunk) && !rewritten.contains({chunk, target})) {
      still.emplace(chunk, target);
    } else {
      transaction.Delete(Key(Table::kBadChunks, from.id(), chunk, target));
    }
  }
  transaction.OnCommit([this, bad, to, still] {
    const BlobId id = bad->first;
    bad_copies_ -= bad->second.copies.size() - still.size();
    bad->second = {.record = to, .copies = still};
    if (still.empty()) bad_.erase(bad);
    Classify(id);
  });
}

absl::StatusOr<bool> Census::NoteBadCopy(Transaction& transaction, BlobId blob, uint32_t chunk,
                                         TargetId target) {
  transaction.LockBlobs();
  proto::StoredBlob stored;
  ASSIGN_OR_RETURN(const bool found, FindBlob(transaction.view(), blob, stored));
  const proto::BlobRecord& record = stored.record();
  const auto known = bad_.find(blob);
  if (!found || !Covers(ShareOf(record, target.value()), chunk) ||
      Stripes::Of(record).LengthOf(chunk) == 0 ||
      (known != bad_.end() && known->second.copies.contains({chunk, target.value()}))) {
    return false;
  }
  if (hopeless_.contains(blob) || bad_copies_ >= MostBadCopies(hopeless_.size())) return false;
  transaction.Put(Key(Table::kBadChunks, blob, chunk, target), std::string());
  transaction.OnCommit([this, record, chunk, target] {
    BadBlob& bad = bad_[BlobId(record.id())];
    bad.record = record;
    if (bad.copies.emplace(chunk, target.value()).second) ++bad_copies_;
    Classify(BlobId(record.id()));
    // Logs ever more rarely: a failing drive has many.
    if (std::has_single_bit(++reports_)) {
      spdlog::warn("chunk {} of blob {} is bad on target {} ({} bad copies so far)", chunk,
                   record.id(), target, reports_);
    }
  });
  return true;
}

absl::Status Census::Step() {
  int budget = kBlobsPerStep;
  proto::StoredBlob blob;
  RETURN_IF_ERROR(store_.latest().Scan(
      Key(Table::kBlobs, counted_below_), KeyAfter(Key(Table::kBlobs)),
      [&](std::string_view key, std::string_view value) -> absl::StatusOr<bool> {
        if (blob.ParseFromString(value) && IsWellFormed(blob.record())) {
          Tally(blob.record(), {}, 1, counts_);
        } else {
          ++counts_.lost;
        }
        counted_below_ = KeyNumber(key, 0) + 1;
        return --budget > 0;
      }));
  if (budget > 0) counted_below_ = UINT64_MAX;
  return absl::OkStatus();
}

absl::StatusOr<bool> Census::Continue() {
  Transaction transaction(store_);
  transaction.LockBlobs();
  if (counted_below_ != UINT64_MAX) RETURN_IF_ERROR(Step());
  return counted_below_ != UINT64_MAX;
}

absl::StatusOr<BlobCounts> Census::Count(const Absences& absences) {
  for (int step = 1;; ++step) {
    Transaction transaction(store_);
    transaction.LockBlobs();
    if (absences != absences_) {
      absences_ = absences;
      counts_ = {};
      counted_below_ = absences.empty() ? UINT64_MAX : 0;
    }
    if (counted_below_ != UINT64_MAX) RETURN_IF_ERROR(Step());
    if (counted_below_ != UINT64_MAX && step < kStepsPerCount) continue;

    BlobCounts counts = counts_;
    for (const auto& [id, bad] : bad_) {
      if (id.value() < counted_below_) Tally(bad.record, {}, -1, counts);
      Tally(bad.record, bad.copies, 1, counts);
    }
    counts.bad_copies = bad_copies_;
    counts.complete = counted_below_ == UINT64_MAX;
    return counts;
  }
}

}  // namespace millrace::metad
