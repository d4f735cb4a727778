// The calls about blobs that have moved, or are to.

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "common/error.h"
#include "common/stripes.h"
#include "metad/calls/call.h"
#include "metad/targets/layout.h"
#include "metad/targets/stored_blob.h"

namespace millrace::metad {
namespace {

constexpr int kMaxBlobsPerCall = 4096;
constexpr int kMaxHoldersExamined = 256;  // Of one blob.

absl::Status CheckBlobCount(int count) {
  if (count <= kMaxBlobsPerCall) return absl::OkStatus();
  return Error(EINVAL, absl::StrCat("a call names at most ", kMaxBlobsPerCall, " blobs"));
}

// Of the layouts of the files that use the blob, the one that survives most. Nothing if that is no
// reason to convert it.
absl::StatusOr<std::optional<proto::Layout>> LayoutWanted(const View& view,
                                                          const proto::StoredBlob& blob) {
  std::optional<proto::Layout> wanted;
  int examined = 0;
  proto::InodeRecord file;
  const std::string prefix = Key(Table::kReferences, blob.record().id());
  const auto examine = [&](std::string_view key, std::string_view) -> absl::StatusOr<bool> {
    ASSIGN_OR_RETURN(const bool is_file, view.Find(Key(Table::kInodes, KeyNumber(key, 1)), file));
    const proto::Layout& layout = file.attr().layout();
    if (is_file && file.attr().nlink() != 0 && (!wanted || layout.copies() > wanted->copies()))
      wanted = layout;
    // Only a blob that would survive less needs the word of every holder.
    return ++examined < kMaxHoldersExamined || !wanted ||
           wanted->copies() <= LossesSurvived(blob.record());
  };
  RETURN_IF_ERROR(view.Scan(prefix, KeyAfter(prefix), examine));
  if (!wanted || (blob.holds() > 0 && wanted->copies() <= LossesSurvived(blob.record())))
    return std::nullopt;
  return Conforms(blob.record(), *wanted) ? std::nullopt : wanted;
}

}  // namespace

absl::Status Perform(Call& call, const proto::GetBlobs& request) {
  RETURN_IF_ERROR(CheckBlobCount(request.blobs_size()));
  proto::StoredBlob blob;
  return call.transaction.view().GetMany(
      Table::kBlobs, request.blobs(), [&](size_t index, std::string_view value) {
        if (!blob.ParseFromString(value))
          return Damaged(Key(Table::kBlobs, request.blobs(static_cast<int>(index))));
        call.response.add_blobs()->Swap(blob.mutable_record());
        return absl::OkStatus();
      });
}

absl::Status Perform(Call& call, const proto::ApplyLayouts& request) {
  RETURN_IF_ERROR(CheckBlobCount(request.blobs_size()));
  ASSIGN_OR_RETURN(const auto view, call.tables.views.Find(call.client, call.who, request.view()));
  const View& latest = call.transaction.view();
  std::map<BlobId, std::optional<proto::Layout>> wanted;
  for (const uint64_t id : request.blobs()) {
    if (!view->HasGiven(BlobId(id)))
      return Error(EINVAL, absl::StrCat("blob ", id, " is not in the view"));
    proto::StoredBlob blob;
    ASSIGN_OR_RETURN(const bool found, FindBlob(latest, BlobId(id), blob));
    if (!found) continue;
    ASSIGN_OR_RETURN(wanted[BlobId(id)], LayoutWanted(latest, blob));
  }
  MoveTable& moves = call.tables.blobs.moves();
  const std::map<BlobId, Move>& under_way = moves.all(call.transaction);
  for (const auto& [id, layout] : wanted) {
    // It may have been offloaded, or released, since it was looked at without the lock.
    proto::StoredBlob blob;
    ASSIGN_OR_RETURN(const bool found, FindBlob(latest, id, blob));
    if (!found) continue;
    if (blob.record().has_tier()) {
      if (layout) RETURN_IF_ERROR(call.tables.blobs.SetHome(call.transaction, blob, *layout));
      continue;
    }
    // A conversion that is under way follows an older wish.
    const auto move = under_way.find(id);
    if (move != under_way.end() && move->second.Converts())
      moves.CallOff(call.transaction, move->second);
    RETURN_IF_ERROR(moves.SetConversion(call.transaction, id, layout ? &*layout : nullptr));
  }
  return absl::OkStatus();
}

}  // namespace millrace::metad
