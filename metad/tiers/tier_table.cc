#include "metad/tiers/tier_table.h"

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "common/checksum.h"
#include "common/error.h"
#include "common/limits.h"
#include "common/text.h"
#include "metad/targets/target.h"
#include "spdlog/spdlog.h"

namespace millrace::metad {
namespace {

constexpr size_t kMaxTiers = 64;
constexpr size_t kMaxTierName = 64;
constexpr size_t kMaxTierBytes = 4 * kKiB;
constexpr int kFailuresOfTrouble = 2;
constexpr absl::Duration kFirstTierRest = absl::Milliseconds(250);
constexpr absl::Duration kLongestTierRest = absl::Seconds(8);
// Longer than an upload takes to fail when S3 is silent.
constexpr absl::Duration kTroubleLasts = absl::Minutes(2);

absl::Status CheckTier(const proto::Tier& tier) {
  const auto is_plain = [](char c) { return absl::ascii_isalnum(c) || c == '-' || c == '_'; };
  if (tier.name().empty() || tier.name().size() > kMaxTierName ||
      !std::ranges::all_of(tier.name(), is_plain)) {
    return Error(EINVAL, absl::StrCat("a tier's name is up to ", kMaxTierName,
                                      " letters, digits, '-' and '_'"));
  }
  if (!tier.url().starts_with("s3://") || tier.ByteSizeLong() > kMaxTierBytes) {
    return Error(EINVAL, "the tier is not s3://bucket/prefix, or one of its settings is too long");
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status TierTable::Load() {
  return store_.latest().ForEach<proto::TierRecord>(
      Table::kTiers, [&](std::string_view key, const proto::TierRecord& record) {
        if (record.tier().id() != KeyNumber(key, 0)) return Damaged(key);
        tiers_[record.tier().id()].record = record;
        return absl::OkStatus();
      });
}

absl::Status TierTable::Add(proto::Tier tier, uint64_t objects_listed) {
  RETURN_IF_ERROR(CheckTier(tier));
  // The same wherever it is added, so that a restored backup can be told of a later tier.
  const uint64_t id = Fingerprint64(0, tier.url()) | 1;
  tier.set_id(id);
  proto::TierRecord record;
  for (const auto& [other_id, other] : tiers_) {
    const proto::Tier& known = other.record.tier();
    if (other_id != id && known.name() != tier.name()) continue;
    if (known.url() != tier.url() || known.name() != tier.name()) {
      return Error(EEXIST, absl::StrCat("there is a tier ", Quote(known.name()), " at ",
                                        Quote(known.url()), ": choose another name and prefix"));
    }
    record = other.record;
  }
  if (!record.has_tier() && tiers_.size() == kMaxTiers) {
    return Error(ENOSPC, absl::StrCat("a cluster has at most ", kMaxTiers, " tiers"));
  }
  if (record.tier().endpoint() != tier.endpoint() && objects_listed < record.usage().objects()) {
    return Error(ENOTEMPTY, absl::StrCat("the new endpoint has ", objects_listed, " of the tier's ",
                                         record.usage().objects(),
                                         " objects: copy them there, or add another tier"));
  }
  *record.mutable_tier() = std::move(tier);
  Transaction transaction(store_);
  transaction.Put(Key(Table::kTiers, id), record);
  RETURN_IF_ERROR(transaction.Commit());
  tiers_[id].record = std::move(record);
  tiers_[id].missing = {};
  NoteUpload(id, "");
  ++version_;
  return absl::OkStatus();
}

absl::Status TierTable::Remove(uint64_t id) {
  Transaction transaction(store_);
  transaction.Delete(Key(Table::kTiers, id));
  RETURN_IF_ERROR(transaction.Commit());
  tiers_.erase(id);
  ++version_;
  return absl::OkStatus();
}

TierTable::Entry* TierTable::Find(uint64_t id) {
  const auto found = tiers_.find(id);
  return found == tiers_.end() ? nullptr : &found->second;
}

absl::Status TierTable::CheckKnown(uint64_t id) const {
  if (tiers_.contains(id)) return absl::OkStatus();
  return Error(ENOENT, "there is no such tier: see `millrace tier list`");
}

void TierTable::ChangeUsage(Transaction& transaction, uint64_t id, const proto::TierUsage& before,
                            const proto::TierUsage& after) {
  Entry* const tier = Find(id);
  if (tier == nullptr) return;  // The audit says so.
  proto::TierRecord record = tier->record;
  proto::TierUsage& usage = *record.mutable_usage();
  usage.set_blobs(usage.blobs() + after.blobs() - before.blobs());
  usage.set_bytes(usage.bytes() + after.bytes() - before.bytes());
  usage.set_objects(usage.objects() + after.objects() - before.objects());
  usage.set_object_bytes(usage.object_bytes() + after.object_bytes() - before.object_bytes());
  transaction.Put(Key(Table::kTiers, id), record);
  transaction.OnCommit([tier, record = std::move(record)] { tier->record = record; });
}

void TierTable::Note(Failures& failures, std::string_view failure) const {
  const absl::Duration now = clock_.Now();
  if (failure.empty() || now - failures.last_at > kTroubleLasts) failures.count = 0;
  if (failure.empty()) return;
  failures.last_at = now;
  failures.because = PlainFailure(failure);
  if (failures.count < INT16_MAX) ++failures.count;
  if (failures.count == kFailuresOfTrouble) spdlog::warn("{}", failures.because);
}

void TierTable::NoteUpload(uint64_t id, std::string_view failure) {
  if (Entry* const tier = Find(id)) Note(tier->uploads, failure);
  if (failure.empty()) NoteContact(id, "");  // It has been read back.
}

void TierTable::NoteContact(uint64_t id, std::string_view failure) {
  if (Entry* const tier = Find(id)) Note(tier->others, failure);
}

void TierTable::NoteMissing(uint64_t id, std::string_view failure) {
  Entry* const tier = Find(id);
  if (tier == nullptr || failure.empty()) return;
  Note(tier->others, failure);
  tier->missing = tier->others;
  tier->missing.count = kFailuresOfTrouble;  // Once is enough.
}

bool TierTable::IsResting(const Entry& tier) const {
  if (tier.uploads.count == 0) return false;
  const absl::Duration rest = kFirstTierRest * (1 << std::min(tier.uploads.count - 1, 8));
  return clock_.Now() < tier.uploads.last_at + std::min(rest, kLongestTierRest);
}

std::string TierTable::TroubleOf(const Failures& failures) const {
  const bool is_troubled =
      failures.count >= kFailuresOfTrouble && clock_.Now() - failures.last_at <= kTroubleLasts;
  return is_troubled ? failures.because : "";
}

}  // namespace millrace::metad
