#include "metad/tiers/policies.h"

#include <sys/stat.h>

#include <algorithm>
#include <random>
#include <string>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "common/error.h"
#include "common/limits.h"
#include "common/stripes.h"

namespace millrace::metad {
namespace {

constexpr size_t kMaxPolicies = 1024;
constexpr uint64_t kLongestIdleSeconds = uint64_t{100} * 365 * 24 * 3600;
constexpr uint64_t kLongestReadPeriodSeconds = 3600;
constexpr uint64_t kReadPeriodsPerIdle = 8;
constexpr int kWalksPerIdle = 4;
// So that a large tree keeps metad busy for a part of the time only.
constexpr int kRestPerWalk = 4;
constexpr absl::Duration kLongestWalkRest = absl::Hours(6);
constexpr absl::Duration kRestAfterDamage = absl::Minutes(10);
// After a start, the targets first tell of the reads that metad has missed.
constexpr absl::Duration kFirstWalkAfter = absl::Seconds(5);

// Calls `visit` for those of the blobs that exist. The audit reports a record that is damaged.
template <typename Visit>
absl::Status ForEachBlob(Transaction& transaction, std::span<const uint64_t> ids, Visit visit) {
  transaction.LockBlobs();
  proto::StoredBlob blob;
  return transaction.view().GetMany(Table::kBlobs, ids, [&](size_t index, std::string_view value) {
    const bool is_sound = blob.ParseFromString(value) && blob.record().id() == ids[index] &&
                          IsWellFormed(blob.record());
    return is_sound ? visit(blob) : absl::OkStatus();
  });
}

}  // namespace

uint64_t Policies::NowSeconds() const {
  return absl::ToInt64Seconds(absl::Nanoseconds(wall_.WallNanos()));
}

absl::Status Policies::Load() {
  return store_.latest().ForEach<proto::TierPolicy>(
      Table::kPolicies, [&](std::string_view key, const proto::TierPolicy& policy) {
        if (policy.inode() != KeyNumber(key, 0)) return Damaged(key);
        policies_[policy.inode()] = {.record = policy, .next_walk = clock_.Now() + kFirstWalkAfter};
        offloader_.policies().insert(policy.serial());
        return absl::OkStatus();
      });
}

absl::Status Policies::Set(proto::TierPolicy policy) {
  const uint64_t inode = policy.inode();
  if (policy.tier() == 0) return End(inode);
  if (policy.idle_seconds() == 0 || policy.idle_seconds() > kLongestIdleSeconds ||
      policy.path().size() > kMaxPathLength) {
    return Error(EINVAL, "a policy's idle time is from a second to a hundred years");
  }
  proto::InodeRecord top;
  const absl::Status loaded = LoadInode(store_.latest(), InodeId(inode), top);
  if (!loaded.ok() && ErrnoOf(loaded) != ESTALE) return loaded;
  if (!loaded.ok() || top.attr().nlink() == 0 ||
      (!S_ISDIR(top.attr().mode()) && !S_ISREG(top.attr().mode()))) {
    return Error(EINVAL, "a policy is for a directory or a file, and not for a part of a snapshot");
  }
  if (const auto old = policies_.find(inode); old != policies_.end()) {
    policy.set_serial(old->second.record.serial());
  } else if (policies_.size() == kMaxPolicies) {
    return Error(ENOSPC, absl::StrCat("a cluster has at most ", kMaxPolicies, " policies"));
  } else {
    std::random_device device;
    policy.set_serial(std::uniform_int_distribution<uint64_t>(1)(device));
  }
  Transaction transaction(store_);
  transaction.Put(Key(Table::kPolicies, inode), policy);
  RETURN_IF_ERROR(transaction.Commit());
  offloader_.policies().insert(policy.serial());
  policies_[inode] = {.record = std::move(policy)};
  walk_.reset();  // It may now have something more to leave out.
  return absl::OkStatus();
}

absl::Status Policies::End(uint64_t inode) {
  const auto policy = policies_.find(inode);
  if (policy == policies_.end()) return Error(ENOENT, "it has no policy of its own");
  Transaction transaction(store_);
  transaction.Delete(Key(Table::kPolicies, inode));
  RETURN_IF_ERROR(transaction.Commit());
  offloader_.policies().erase(policy->second.record.serial());
  offloader_.Wake();
  policies_.erase(policy);
  walk_.reset();
  return absl::OkStatus();
}

std::vector<proto::TierPolicy> Policies::Of(uint64_t tier) const {
  std::vector<proto::TierPolicy> found;
  for (const auto& [inode, policy] : policies_) {
    if (policy.record.tier() == tier) found.push_back(policy.record);
  }
  return found;
}

uint32_t Policies::read_period_seconds() const {
  if (policies_.empty()) return 0;
  uint64_t period = kLongestReadPeriodSeconds;
  for (const auto& [inode, policy] : policies_) {
    period = std::min(period, policy.record.idle_seconds() / kReadPeriodsPerIdle);
  }
  return std::max<uint64_t>(period, 1);
}

// Nobody has noted the reads of a blob whose policy has ended.
bool Policies::IsStamped(const proto::StoredBlob& blob) const {
  return offloader_.policies().contains(blob.policy());
}

void Policies::BeginWalk() {
  const auto next = std::ranges::min_element(
      policies_, {}, [](const auto& policy) { return policy.second.next_walk; });
  if (next == policies_.end() || clock_.Now() < next->second.next_walk) return;
  absl::flat_hash_set<uint64_t> others;
  for (const auto& [inode, policy] : policies_) {
    if (inode != next->first) others.insert(inode);
  }
  walk_.emplace(next->first, clock_.Now(),
                BlobWalk(store_.Snapshot(), InodeId(next->first), std::move(others)));
}

absl::StatusOr<bool> Policies::Step() {
  if (!walk_) BeginWalk();
  if (!walk_) return false;
  Policy& policy = policies_.at(walk_->inode);
  const absl::Status status = ContinueWalk(policy.record, walk_->blobs);
  if (status.ok() && !walk_->blobs.finished()) return true;
  const absl::Duration now = clock_.Now();
  const absl::Duration rest =
      std::clamp(absl::Seconds(policy.record.idle_seconds()) / kWalksPerIdle, absl::Seconds(1),
                 kLongestWalkRest);
  policy.next_walk =
      now + (status.ok() ? std::max(rest, kRestPerWalk * (now - walk_->began)) : kRestAfterDamage);
  walk_.reset();
  RETURN_IF_ERROR(ErrnoOf(status) == ESTALE ? End(policy.record.inode()) : status);
  return false;
}

absl::Status Policies::ContinueWalk(const proto::TierPolicy& policy, BlobWalk& walk) {
  ASSIGN_OR_RETURN(const BlobWalk::Page page, walk.Next());
  const uint64_t now = NowSeconds();
  const uint64_t idle = policy.idle_seconds() + read_period_seconds();
  proto::OffloadWish wish;
  wish.set_tier(policy.tier());
  wish.set_policy(policy.serial());
  Transaction transaction(store_);
  RETURN_IF_ERROR(
      ForEachBlob(transaction, page.blobs, [&](proto::StoredBlob& blob) -> absl::Status {
        const BlobId id(blob.record().id());
        // Its files decide.
        if (page.of_snapshot && blob.live_bytes() != 0) return absl::OkStatus();
        if (!IsStamped(blob)) {
          blob.set_policy(policy.serial());
          blob.set_read_at(now);
          transaction.Put(Key(Table::kBlobs, id), blob);
        }
        if (blob.record().has_tier() || now <= blob.read_at() + idle) return absl::OkStatus();
        ASSIGN_OR_RETURN(const proto::OffloadWish old, offloader_.WishFor(id));
        return old.tier() != 0 ? absl::OkStatus() : offloader_.SetWish(transaction, id, wish);
      }));
  return transaction.Commit();
}

absl::Status Policies::NoteRead(Transaction& transaction, proto::StoredBlob& blob) {
  if (!IsStamped(blob)) return absl::OkStatus();
  const BlobId id(blob.record().id());
  if (offloader_.WishFor(id).value_or(proto::OffloadWish()).policy() != 0) {
    RETURN_IF_ERROR(offloader_.SetWish(transaction, id, {}));
  }
  bool recalls = false;
  if (blob.record().has_tier()) {
    ASSIGN_OR_RETURN(const bool is_recalled, transaction.view().Has(Key(Table::kConversions, id)));
    recalls = !is_recalled;
  }
  if (!recalls && blob.read_at() == NowSeconds()) return absl::OkStatus();
  blob.set_read_at(NowSeconds());
  if (recalls) blob.set_recall_is_optional(true);
  transaction.Put(Key(Table::kBlobs, id), blob);
  return recalls ? blobs_.moves().SetConversion(transaction, id, &blob.home()) : absl::OkStatus();
}

absl::Status Policies::NoteReads(std::span<const uint64_t> blobs) {
  constexpr size_t kReadsPerBatch = 1024;
  if (policies_.empty()) return absl::OkStatus();
  std::vector<uint64_t> ids(blobs.begin(), blobs.end());
  std::ranges::sort(ids);
  ids.erase(std::ranges::unique(ids).begin(), ids.end());
  for (std::span<const uint64_t> rest = ids; !rest.empty();) {
    const auto batch = rest.first(std::min(rest.size(), kReadsPerBatch));
    Transaction transaction(store_);
    RETURN_IF_ERROR(ForEachBlob(
        transaction, batch, [&](proto::StoredBlob& blob) { return NoteRead(transaction, blob); }));
    RETURN_IF_ERROR(transaction.Commit());
    rest = rest.subspan(batch.size());
  }
  return absl::OkStatus();
}

}  // namespace millrace::metad
