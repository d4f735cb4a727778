#include "metad/targets/blob_table.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "common/error.h"
#include "common/stripes.h"
#include "metad/targets/layout.h"
#include "metad/targets/segment_pages.h"
#include "metad/targets/stored_blob.h"

namespace millrace::metad {

absl::Status BlobTable::Load() {
  const View& view = store_.latest();
  RETURN_IF_ERROR(view.Find(Key(Table::kSingles, Single::kBlobTotals), totals_).status());
  RETURN_IF_ERROR(view.ForEach<proto::AllocationRecord>(
      Table::kAllocations, [&](std::string_view key, const proto::AllocationRecord& allocation) {
        const BlobId id(allocation.record().id());
        if (id.value() != KeyNumber(key, 0) || !IsWellFormed(allocation.record())) {
          return Damaged(key);
        }
        allocations_[id] = allocation;
        allocated_to_[ClientId(allocation.client())].insert(id);
        return absl::OkStatus();
      }));
  RETURN_IF_ERROR(orders_.Load());
  RETURN_IF_ERROR(moves_.Load());
  RETURN_IF_ERROR(deferred_.Load());
  RETURN_IF_ERROR(packs_.Load(view));
  return census_.Load();
}

void BlobTable::SetTotals(Transaction& transaction, uint64_t last_id, uint64_t blobs) {
  proto::BlobTotals totals;
  totals.set_last_id(last_id);
  totals.set_blobs(blobs);
  transaction.Put(Key(Table::kSingles, Single::kBlobTotals), totals);
  transaction.OnCommit([this, totals] { totals_ = totals; });
}

absl::Status BlobTable::Allocate(Transaction& transaction, ClientId client,
                                 std::vector<proto::BlobRecord>& blobs) {
  transaction.LockBlobs();
  const auto held = allocated_to_.find(client);
  const size_t count = held == allocated_to_.end() ? 0 : held->second.size();
  if (count >= kMaxAllocationsPerClient) {
    return Error(ENOBUFS, absl::StrCat("this client has ", count, " blobs that it has neither ",
                                       "committed nor abandoned"));
  }
  blobs.resize(std::min(blobs.size(), kMaxAllocationsPerClient - count));
  uint64_t last_id = totals_.last_id();
  if (last_id > kMaxLocalId - blobs.size()) {
    return Error(ENOSPC, "the cluster has run out of blob ids");
  }
  for (proto::BlobRecord& blob : blobs) {
    const BlobId id(++last_id);
    blob.set_id(id.value());
    proto::AllocationRecord allocation;
    allocation.set_client(client.value());
    *allocation.mutable_record() = blob;
    transaction.Put(Key(Table::kAllocations, id), allocation);
    transaction.OnCommit([this, id, client, allocation = std::move(allocation)]() mutable {
      allocations_[id] = std::move(allocation);
      allocated_to_[client].insert(id);
    });
  }
  SetTotals(transaction, last_id, totals_.blobs());
  return absl::OkStatus();
}

const proto::AllocationRecord* BlobTable::FindAllocation(ClientId client, BlobId id) const {
  const auto found = allocations_.find(id);
  const bool is_theirs = found != allocations_.end() && found->second.client() == client.value();
  return is_theirs ? &found->second : nullptr;
}

void BlobTable::EndAllocation(Transaction& transaction, ClientId client, BlobId id) {
  transaction.Delete(Key(Table::kAllocations, id));
  transaction.OnCommit([this, client, id] {
    allocations_.erase(id);
    auto& ids = allocated_to_[client];
    ids.erase(id);
    if (ids.empty()) allocated_to_.erase(client);
  });
}

void BlobTable::Abandon(Transaction& transaction, ClientId client, const proto::Abandon& request) {
  transaction.LockBlobs();
  absl::flat_hash_set<BlobId> ended;
  const auto end = [&](BlobId id, bool written) {
    const proto::AllocationRecord* allocation = FindAllocation(client, id);
    if (allocation == nullptr || !ended.insert(id).second) return;
    if (written) orders_.Push(transaction, allocation->record(), 0);
    EndAllocation(transaction, client, id);
  };
  for (const uint64_t id : request.written()) end(BlobId(id), /*written=*/true);
  for (const uint64_t id : request.unused()) end(BlobId(id), /*written=*/false);
}

void BlobTable::AbandonAll(Transaction& transaction, ClientId client) {
  transaction.LockBlobs();
  proto::Abandon all;
  if (const auto held = allocated_to_.find(client); held != allocated_to_.end()) {
    for (const BlobId id : held->second) all.add_written(id.value());
  }
  Abandon(transaction, client, all);
}

absl::StatusOr<std::optional<proto::StoredBlob>> BlobTable::CommitBlob(Transaction& transaction,
                                                                       ClientId client,
                                                                       const proto::NewBlob& blob,
                                                                       bool is_used) {
  const BlobId id(blob.id());
  const proto::AllocationRecord* allocation = FindAllocation(client, id);
  if (allocation == nullptr) {
    return Error(EINVAL, absl::StrCat("blob ", blob.id(), " is not allocated to this client"));
  }
  EndAllocation(transaction, client, id);
  if (!is_used) {
    orders_.Push(transaction, allocation->record(), 0);
    return std::nullopt;
  }

  proto::StoredBlob stored;
  proto::BlobRecord& record = *stored.mutable_record();
  record = allocation->record();
  FitToSize(record, blob.size());
  RETURN_IF_ERROR(PutSegments(transaction, blob, record));
  if (blob.has_surplus())
    orders_.Push(transaction, allocation->record(), Stripes::Of(record).end_chunk());
  RETURN_IF_ERROR(targets_.CheckCommit(record));
  census_.NoteCommitted(transaction, record);
  return stored;
}

absl::StatusOr<std::optional<proto::Share>> BlobTable::FindSurplus(
    Transaction& transaction, uint32_t target, const proto::Sweep::Holding& holding,
    const TargetSet& down) const {
  const BlobId id(holding.blob());
  if (moves_.all(transaction).contains(id) || !id || id.value() > totals_.last_id())
    return std::nullopt;
  if (const auto allocation = allocations_.find(id); allocation != allocations_.end()) {
    if (Names(allocation->second.record(), target)) return std::nullopt;
    return proto::Share();
  }
  proto::StoredBlob blob;
  ASSIGN_OR_RETURN(const bool found, FindBlob(transaction.view(), id, blob));
  if (!found) return proto::Share();
  if (holding.generation() > LastGeneration(blob)) return std::nullopt;
  const proto::BlobRecord& record = blob.record();
  if (!census_.CanRead(transaction, record, down)) return std::nullopt;
  proto::Share share = ShareOf(record, target);
  if (holding.generation() <= record.generation() && Covers(share, holding.last_chunk()) &&
      holding.chunks() <= LoadOn(record, target).chunks) {
    return std::nullopt;
  }
  return share;
}

absl::StatusOr<DeleteOrders> BlobTable::ExchangeOrders(TargetId target, const DeleteOrders& done) {
  ASSIGN_OR_RETURN(DeleteOrders queued, orders_.Exchange(target, done));
  if (queued.empty()) return queued;
  const TargetSet down = targets_.FindAbsences().down;
  DeleteOrders safe;
  DeleteOrders doubtful;  // A sweep does their work later, if it is still to be done.
  for (proto::DeleteOrder& order : queued) {
    Transaction transaction(store_);
    transaction.LockBlobs();
    proto::StoredBlob blob;
    const absl::StatusOr<bool> found = FindBlob(transaction.view(), BlobId(order.blob()), blob);
    const proto::BlobRecord& record = blob.record();
    const bool has_come_back = record.generation() > order.generation() &&
                               order.first_chunk() == 0 && Names(record, target.value());
    const bool is_safe =
        found.ok() && (!*found || (!has_come_back && census_.CanRead(transaction, record, down)));
    (is_safe ? safe : doubtful).Add(std::move(order));
  }
  if (!doubtful.empty()) RETURN_IF_ERROR(orders_.Exchange(target, doubtful).status());
  return safe;
}

absl::StatusOr<DeleteOrders> BlobTable::FindOrphans(const proto::Sweep& sweep) {
  const TargetSet down = targets_.FindAbsences().down;
  DeleteOrders orphans;
  for (const proto::Sweep::Holding& holding : sweep.holdings()) {
    Transaction transaction(store_);
    ASSIGN_OR_RETURN(const std::optional<proto::Share> keep,
                     FindSurplus(transaction, sweep.target(), holding, down));
    if (!keep) continue;
    proto::DeleteOrder& order = *orphans.Add();
    order.set_blob(holding.blob());
    order.set_generation(holding.generation());
    if (keep->mask() != 0) *order.mutable_keep() = *keep;
  }
  return orphans;
}

bool BlobTable::IsPromised(Transaction& transaction, TargetId target) const {
  const auto moves_there = [&](const auto& move) {
    return move.second.incoming.contains(target.value());
  };
  const auto lies_there = [&](const auto& allocation) {
    return Names(allocation.second.record(), target.value());
  };
  return std::ranges::any_of(moves_.all(transaction), moves_there) ||
         std::ranges::any_of(allocations_, lies_there);
}

absl::StatusOr<bool> BlobTable::Relocate(const proto::BlobRecord& found) {
  const TargetSet gone = targets_.FindAbsences().Gone();
  Transaction transaction(store_);
  transaction.LockBlobs();
  const BlobId id(found.id());
  proto::StoredBlob blob;
  ASSIGN_OR_RETURN(const bool exists, FindBlob(transaction.view(), id, blob));
  if (!exists) return true;
  if (!IsWellFormed(found) || found.has_tier() || found.size() != blob.record().size()) {
    return Error(EINVAL,
                 absl::StrCat("what was found of blob ", id.value(), " does not fit its record"));
  }
  // Whatever chunks an offloaded blob still has are about to be deleted.
  if (!targets_.IsBehind() &&
      (blob.record().has_tier() || census_.CanRead(transaction, blob.record(), gone))) {
    return false;
  }
  // Calling it off would delete what it has written, which may be just what was found.
  if (moves_.all(transaction).contains(id)) moves_.End(transaction, id);
  proto::BlobRecord record = found;
  // Above every chunk's, and above that of each record that a client may still have.
  record.set_generation(std::max(found.generation(), LastGeneration(blob)) + 1);
  census_.NoteMoved(transaction, blob.record(), record, {});
  moves_.Replace(transaction, blob, std::move(record));
  RETURN_IF_ERROR(transaction.Commit());
  return true;
}

absl::StatusOr<BlobCounts> BlobTable::Count(const Absences& absences) {
  ASSIGN_OR_RETURN(BlobCounts counts, census_.Count(absences));
  Transaction transaction(store_);
  transaction.LockBlobs();
  counts.total = totals_.blobs();
  return counts;
}

}  // namespace millrace::metad
