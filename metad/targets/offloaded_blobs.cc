// The part of BlobTable that is about blobs in tiers.

#include <string>
#include <utility>

#include "absl/status/status.h"
#include "common/error.h"
#include "common/stripes.h"
#include "metad/targets/blob_table.h"
#include "metad/targets/layout.h"
#include "metad/targets/stored_blob.h"

namespace millrace::metad {
namespace {

// How the blob is to be stored after a recall: as it is now, or as it was about to be.
absl::StatusOr<proto::Layout> HomeOf(const View& view, const proto::StoredBlob& blob) {
  const proto::BlobRecord& record = blob.record();
  if (record.has_tier()) return blob.home();
  proto::Layout home;
  ASSIGN_OR_RETURN(const bool converts, view.Find(Key(Table::kConversions, record.id()), home));
  if (converts && CheckLayout(home).ok()) return home;
  home.set_copies(LossesSurvived(record) + 1);
  home.set_stripe_width(record.data_shards() != 0 ? 0 : ColumnCount(record));
  home.set_chunk_size(record.chunk_size());
  home.set_data_shards(record.data_shards());
  return home;
}

}  // namespace

absl::Status BlobTable::KeepInPlace(Transaction& transaction, BlobId blob) {
  moves_.CallOffAny(transaction, blob);
  return moves_.SetConversion(transaction, blob, nullptr);
}

absl::Status BlobTable::Offload(Transaction& transaction, proto::StoredBlob blob,
                                const proto::TierPlace& place) {
  const proto::BlobRecord from = blob.record();
  ASSIGN_OR_RETURN(*blob.mutable_home(), HomeOf(transaction.view(), blob));
  RETURN_IF_ERROR(KeepInPlace(transaction, BlobId(from.id())));
  proto::BlobRecord to;
  to.set_id(from.id());
  to.set_size(from.size());
  to.set_chunk_size(kDefaultChunkSize);  // Readers cut their requests there.
  to.set_copies(blob.home().copies());
  to.set_generation(LastGeneration(blob) + 1);
  *to.mutable_tier() = place;
  orders_.PushAllBut(transaction, from, LastGeneration(blob), to);
  census_.NoteMoved(transaction, from, to, {});
  moves_.Replace(transaction, blob, std::move(to));
  return absl::OkStatus();
}

absl::Status BlobTable::SetHome(Transaction& transaction, proto::StoredBlob blob,
                                const proto::Layout& layout) {
  const BlobId id(blob.record().id());
  *blob.mutable_home() = layout;
  blob.mutable_record()->set_copies(layout.copies());
  transaction.Put(Key(Table::kBlobs, id), blob);
  ASSIGN_OR_RETURN(const bool is_recalled, transaction.view().Has(Key(Table::kConversions, id)));
  if (!is_recalled) return absl::OkStatus();
  moves_.CallOffAny(transaction, id);
  return moves_.SetConversion(transaction, id, &layout);
}

}  // namespace millrace::metad
