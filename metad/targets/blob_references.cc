// The part of BlobTable that changes references, and releases a blob that has none left.

#include <algorithm>
#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "common/error.h"
#include "common/stripes.h"
#include "metad/targets/blob_table.h"
#include "metad/targets/segment_pages.h"
#include "metad/targets/stored_blob.h"

namespace millrace::metad {
namespace {

absl::Status ChangeReference(Transaction& transaction, const BlobUse& use, bool is_first,
                             proto::StoredBlob& blob) {
  std::string key = Key(Table::kReferences, use.blob, use.file);
  proto::Counter reference;
  if (!is_first) RETURN_IF_ERROR(transaction.view().Find(key, reference).status());
  if (reference.value() < 0 || reference.value() < -use.change ||
      std::cmp_greater(reference.value(), blob.live_bytes())) {
    return Damaged(key);
  }
  reference.set_value(static_cast<int64_t>(static_cast<uint64_t>(reference.value()) + use.change));
  if (reference.value() == 0) {
    transaction.Delete(std::move(key));
  } else {
    transaction.Put(std::move(key), reference);
  }
  blob.set_live_bytes(blob.live_bytes() + use.change);
  return absl::OkStatus();
}

}  // namespace

void BlobTable::Release(Transaction& transaction, const proto::StoredBlob& blob) {
  const proto::BlobRecord& record = blob.record();
  transaction.Delete(Key(Table::kBlobs, record.id()));
  DeleteSegments(transaction, record);
  orders_.PushAllBut(transaction, record, LastGeneration(blob),
                     proto::BlobRecord::default_instance());
  census_.NoteReleased(transaction, record);
  moves_.NoteLeft(transaction, record);
  moves_.NoteReleased(transaction, BlobId(record.id()));
}

bool BlobTable::Settle(Transaction& transaction, proto::StoredBlob& blob, bool was_sparse) {
  const BlobId id(blob.record().id());
  packs_.NoteChanged(transaction, id, was_sparse, IsSparsePack(blob));
  const bool is_used = blob.live_bytes() != 0 || blob.holds() != 0;
  blob.set_deferred(is_used ? 0 : deferred_.DeferIfPinned(transaction, id));
  if (is_used || blob.deferred() != 0) {
    transaction.Put(Key(Table::kBlobs, id), blob);
    return false;
  }
  Release(transaction, blob);
  return true;
}

absl::Status BlobTable::ChangeUse(Transaction& transaction, InodeId holder,
                                  const std::map<BlobId, int64_t>& changes, ClientId client,
                                  std::span<const proto::NewBlob* const> fresh) {
  std::vector<BlobUse> uses;
  uses.reserve(changes.size());
  for (const auto& [blob, change] : changes) {
    uses.push_back({.blob = blob, .file = holder, .change = change});
  }
  return ChangeUses(transaction, std::move(uses), client, fresh, /*packs=*/false);
}

absl::Status BlobTable::ChangeUses(Transaction& transaction, std::vector<BlobUse> uses,
                                   ClientId client, std::span<const proto::NewBlob* const> fresh,
                                   bool packs) {
  if (uses.empty() && fresh.empty()) return absl::OkStatus();
  std::ranges::sort(uses, {}, [](const BlobUse& use) { return std::tie(use.blob, use.file); });
  transaction.LockBlobs();
  std::map<BlobId, proto::StoredBlob> committed;
  for (const proto::NewBlob* blob : fresh) {
    const BlobId id(blob->id());
    const bool is_used = std::ranges::binary_search(uses, id, {}, &BlobUse::blob);
    ASSIGN_OR_RETURN(auto stored, CommitBlob(transaction, client, *blob, is_used));
    if (stored) committed.emplace(id, *std::move(stored));
  }

  uint64_t blobs = totals_.blobs() + committed.size();
  proto::StoredBlob loaded;
  for (auto use = uses.begin(); use != uses.end();) {
    const BlobId id = use->blob;
    const auto found = committed.find(id);
    const bool is_fresh = found != committed.end();
    proto::StoredBlob& blob = is_fresh ? found->second : loaded;
    if (!is_fresh) {
      ASSIGN_OR_RETURN(const bool exists, FindBlob(transaction.view(), id, blob));
      if (!exists) return Damaged(Key(Table::kBlobs, id));
    }
    const bool was_sparse = IsSparsePack(blob);
    for (; use != uses.end() && use->blob == id; ++use) {
      RETURN_IF_ERROR(ChangeReference(transaction, *use, is_fresh || use->file_is_new, blob));
    }
    if (is_fresh && packs) {
      blob.set_packed_bytes(std::min(blob.live_bytes(), PlainSize(blob.record())));
    }
    if (Settle(transaction, blob, was_sparse)) --blobs;
  }
  if (blobs != totals_.blobs()) SetTotals(transaction, totals_.last_id(), blobs);
  return absl::OkStatus();
}

absl::Status BlobTable::ChangeHolds(Transaction& transaction, uint64_t snapshot,
                                    std::span<const uint64_t> blobs, Holding holding) {
  transaction.LockBlobs();
  const bool begins = holding == Holding::kBegins;
  size_t found = 0;
  uint64_t released = 0;
  proto::StoredBlob blob;
  RETURN_IF_ERROR(
      transaction.view().GetMany(Table::kBlobs, blobs, [&](size_t index, std::string_view value) {
        if (!blob.ParseFromString(value) || blob.record().id() != blobs[index] ||
            !IsWellFormed(blob.record()) || (!begins && blob.holds() == 0)) {
          return Damaged(Key(Table::kBlobs, blobs[index]));
        }
        ++found;
        const bool was_sparse = IsSparsePack(blob);
        blob.set_holds(blob.holds() + (begins ? 1 : -1));
        if (Settle(transaction, blob, was_sparse)) ++released;
        return absl::OkStatus();
      }));
  if (found != blobs.size()) return Damaged(Key(Table::kHolds, snapshot));
  for (const uint64_t id : blobs) {
    if (begins) {
      transaction.Put(Key(Table::kReferences, id, snapshot), std::string());
    } else {
      transaction.Delete(Key(Table::kReferences, id, snapshot));
    }
  }
  if (released > 0) SetTotals(transaction, totals_.last_id(), totals_.blobs() - released);
  return absl::OkStatus();
}

std::unique_ptr<DeferredReleases::Pin> BlobTable::PinAll(Transaction& transaction) {
  transaction.LockBlobs();
  return deferred_.NewPin(transaction, BlobId(totals_.last_id()));
}

absl::StatusOr<bool> BlobTable::ReleaseDeferred() {
  Transaction transaction(store_);
  ASSIGN_OR_RETURN(const auto due, deferred_.TakeDue(transaction));
  uint64_t released = 0;
  proto::StoredBlob blob;
  for (const auto& [serial, id] : due) {
    ASSIGN_OR_RETURN(const bool found, FindBlob(transaction.view(), id, blob));
    // It may have been given a reference since, and may have lost that too.
    if (!found || blob.deferred() != serial) continue;
    Release(transaction, blob);
    ++released;
  }
  if (released > 0) SetTotals(transaction, totals_.last_id(), totals_.blobs() - released);
  RETURN_IF_ERROR(transaction.Commit());
  return !due.empty();
}

}  // namespace millrace::metad
