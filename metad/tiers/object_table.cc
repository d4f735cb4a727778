#include "metad/tiers/object_table.h"

#include <algorithm>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "common/error.h"
#include "common/tier_object.h"
#include "metad/targets/stored_blob.h"

namespace millrace::metad {
namespace {

constexpr size_t kRecountsPerStep = 16;
constexpr size_t kDeletionWindow = 1024;
constexpr int kDeletionsPerTarget = 32;
constexpr uint64_t kDeletionRetrySeconds = 5;

std::string KeyOfDeletion(const proto::ObjectDeletion& deletion) {
  return Key(Table::kDeletions, deletion.due(), deletion.object());
}

}  // namespace

uint64_t ObjectTable::NowSeconds() const {
  return absl::ToInt64Seconds(absl::Nanoseconds(wall_.WallNanos()));
}

absl::Status ObjectTable::Load() {
  return store_.latest().ForEach<proto::ObjectDeletion>(
      Table::kDeletions, [&](std::string_view key, const proto::ObjectDeletion& deletion) {
        if (key != KeyOfDeletion(deletion)) return Damaged(key);
        CountDead(deletion, 1);
        return absl::OkStatus();
      });
}

absl::StatusOr<uint64_t> ObjectTable::Admit(Transaction& transaction,
                                            const proto::ObjectIndex& index, Takes takes) {
  transaction.LockBlobs();
  const std::vector<tier_object::Member> members = tier_object::MembersOf(index);
  const std::vector<uint32_t> offsets = tier_object::Offsets(members);
  proto::ObjectRecord record;
  RETURN_IF_ERROR(transaction.view().Find(Key(Table::kObjects, index.object()), record).status());
  if (record.has_index() && record.index().SerializeAsString() != index.SerializeAsString()) {
    return Error(EEXIST, "an object is not what metad has recorded of it");
  }
  const proto::TierUsage before = record.usage();
  proto::TierUsage& usage = *record.mutable_usage();
  std::set<BlobId> seen;
  for (size_t i = 0; i < members.size(); ++i) {
    const auto [id, size] = members[i];
    proto::StoredBlob blob;
    if (!FindBlob(transaction.view(), id, blob).value_or(false) || blob.record().size() != size ||
        blob.record().tier().object() == index.object() || !seen.insert(id).second) {
      continue;
    }
    ASSIGN_OR_RETURN(const bool is_taken, takes(blob));
    if (!is_taken) continue;
    proto::TierPlace place;
    place.set_tier(index.tier());
    place.set_object(index.object());
    place.set_offset(offsets[i]);
    if (signer_ != nullptr) place.set_tag(signer_->SignPlace(id, size, index.object(), offsets[i]));
    RETURN_IF_ERROR(blobs_.Offload(transaction, std::move(blob), place));
    usage.set_blobs(usage.blobs() + 1);
    usage.set_bytes(usage.bytes() + size);
  }
  if (usage.blobs() == before.blobs()) return 0;
  usage.set_objects(1);
  usage.set_object_bytes(offsets.back());
  *record.mutable_index() = index;
  transaction.Put(Key(Table::kObjects, index.object()), record);
  tiers_.ChangeUsage(transaction, index.tier(), before, usage);
  return usage.blobs() - before.blobs();
}

absl::StatusOr<bool> ObjectTable::Recount() {
  if (!recount_cursor_) {
    const uint64_t departures = blobs_.moves().departures();
    if (std::exchange(departures_, departures) == departures) return false;
  }
  std::vector<uint64_t> objects;
  RETURN_IF_ERROR(store_.latest().Scan(Key(Table::kRecounts, recount_cursor_.value_or(0)),
                                       KeyAfter(Key(Table::kRecounts)),
                                       [&](std::string_view key, std::string_view) {
                                         objects.push_back(KeyNumber(key, 0));
                                         return objects.size() <= kRecountsPerStep;
                                       }));
  recount_cursor_.reset();
  if (objects.size() > kRecountsPerStep) {
    recount_cursor_ = objects.back();
    objects.pop_back();
  }
  absl::Status status;
  for (const uint64_t object : objects) status.Update(RecountOne(object));
  if (!status.ok()) departures_.reset();
  RETURN_IF_ERROR(status);
  return recount_cursor_.has_value();
}

absl::Status ObjectTable::RecountOne(uint64_t object) {
  Transaction transaction(store_);
  transaction.LockBlobs();
  transaction.Delete(Key(Table::kRecounts, object));
  const std::string key = Key(Table::kObjects, object);
  proto::ObjectRecord record;
  ASSIGN_OR_RETURN(const bool found, transaction.view().Find(key, record));
  if (!found) return transaction.Commit();
  const proto::ObjectIndex& index = record.index();
  if (tier_object::MembersOf(index).empty()) return Damaged(key);

  proto::TierUsage usage;
  proto::StoredBlob blob;
  RETURN_IF_ERROR(transaction.view().GetMany(
      Table::kBlobs, index.blobs(), [&](size_t member, std::string_view value) {
        // A record that cannot be read may well point here.
        const uint64_t id = index.blobs(static_cast<int>(member));
        if (!blob.ParseFromString(value) || blob.record().id() != id) {
          return Damaged(Key(Table::kBlobs, id));
        }
        if (blob.record().tier().object() != object) return absl::OkStatus();
        usage.set_blobs(usage.blobs() + 1);
        usage.set_bytes(usage.bytes() + blob.record().size());
        usage.set_objects(1);
        usage.set_object_bytes(record.usage().object_bytes());
        return absl::OkStatus();
      }));
  tiers_.ChangeUsage(transaction, index.tier(), record.usage(), usage);
  if (usage.blobs() != 0) {
    *record.mutable_usage() = usage;
    transaction.Put(key, record);
    return transaction.Commit();
  }
  transaction.Delete(key);
  proto::ObjectDeletion deletion;
  deletion.set_tier(index.tier());
  deletion.set_object(object);
  deletion.set_due(NowSeconds());
  Queue(transaction, deletion);
  return transaction.Commit();
}

void ObjectTable::Abandon(Transaction& transaction, uint64_t tier, uint64_t object) {
  proto::ObjectDeletion deletion;
  deletion.set_tier(tier);
  deletion.set_object(object);
  deletion.set_due(NowSeconds());
  deletion.set_may_land(true);
  Queue(transaction, deletion);
}

absl::Status ObjectTable::ForgetAbandoned() {
  Transaction transaction(store_);
  RETURN_IF_ERROR(transaction.view().ForEach<proto::ObjectDeletion>(
      Table::kDeletions, [&](std::string_view, const proto::ObjectDeletion& deletion) {
        if (deletion.may_land()) Unqueue(transaction, deletion);
        return absl::OkStatus();
      }));
  return transaction.Commit();
}

void ObjectTable::CountDead(const proto::ObjectDeletion& deletion, int step) {
  TierTable::Entry* const tier = tiers_.Find(deletion.tier());
  if (tier == nullptr || deletion.is_repeat()) return;
  if (step > 0 || tier->dead_objects > 0) tier->dead_objects += step;
}

void ObjectTable::Queue(Transaction& transaction, const proto::ObjectDeletion& deletion) {
  transaction.Put(KeyOfDeletion(deletion), deletion);
  transaction.OnCommit([this, deletion] {
    CountDead(deletion, 1);
    next_due_ = std::min(next_due_, deletion.due());
  });
}

void ObjectTable::Unqueue(Transaction& transaction, const proto::ObjectDeletion& deletion) {
  transaction.Delete(KeyOfDeletion(deletion));
  transaction.OnCommit([this, deletion] {
    CountDead(deletion, -1);
    due_.erase(deletion.object());
  });
}

absl::Status ObjectTable::FindDue(const TargetSet& workers) {
  for (auto& [object, due] : due_) {
    if (!workers.contains(due.worker)) due.worker = 0;
  }
  const uint64_t now = NowSeconds();
  if (now < next_due_ || due_.size() > kDeletionWindow / 2) return absl::OkStatus();
  Transaction transaction(store_);
  uint64_t next_due = UINT64_MAX;
  size_t seen = 0;
  const auto visit = [&](std::string_view key, std::string_view value) -> absl::StatusOr<bool> {
    proto::ObjectDeletion deletion;
    if (!deletion.ParseFromString(value)) return Damaged(key);
    if (deletion.due() > now || ++seen > kDeletionWindow) {
      next_due = deletion.due();
      return false;
    }
    // fsck may have found lost blobs in it since.
    ASSIGN_OR_RETURN(const bool is_in_use,
                     transaction.view().Has(Key(Table::kObjects, deletion.object())));
    if (is_in_use || tiers_.Find(deletion.tier()) == nullptr) {
      Unqueue(transaction, deletion);
    } else {
      due_.try_emplace(deletion.object(), Due{.deletion = deletion});
    }
    return true;
  };
  RETURN_IF_ERROR(
      transaction.view().Scan(Key(Table::kDeletions), KeyAfter(Key(Table::kDeletions)), visit));
  RETURN_IF_ERROR(transaction.Commit());
  next_due_ = next_due;
  return absl::OkStatus();
}

absl::Status ObjectTable::EndDeletion(TargetId worker, const proto::TierReport::Result& result) {
  const auto found = due_.find(result.object());
  if (found == due_.end() || found->second.worker != worker.value()) return absl::OkStatus();
  proto::ObjectDeletion deletion = found->second.deletion;
  // That a deletion succeeds does not show that uploads or reads do.
  if (result.has_error()) tiers_.NoteContact(deletion.tier(), result.error().message());
  Transaction transaction(store_);
  Unqueue(transaction, deletion);
  if (result.has_error()) {
    deletion.set_due(std::max(NowSeconds(), deletion.due()) + kDeletionRetrySeconds);
    Queue(transaction, deletion);
  } else if (deletion.may_land() && !deletion.is_repeat()) {
    deletion.set_due(NowSeconds() + absl::ToInt64Seconds(kSecondDeletion));
    deletion.set_is_repeat(true);
    Queue(transaction, deletion);
  }
  return transaction.Commit();
}

absl::Status ObjectTable::Exchange(TargetId target, const proto::TierReport& report,
                                   proto::TierOrders& orders) {
  for (const proto::TierReport::Result& result : report.deleted()) {
    RETURN_IF_ERROR(EndDeletion(target, result));
  }
  for (const auto& [object, due] : due_) {
    if (due.worker == target.value()) *orders.add_deletions() = due.deletion;
  }
  for (auto& [object, due] : due_) {
    if (orders.deletions_size() >= kDeletionsPerTarget) break;
    if (due.worker != 0) continue;
    due.worker = target.value();
    *orders.add_deletions() = due.deletion;
  }
  return absl::OkStatus();
}

}  // namespace millrace::metad
