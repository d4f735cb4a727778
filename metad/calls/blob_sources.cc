#include "metad/calls/blob_sources.h"

#include "absl/strings/str_cat.h"
#include "common/limits.h"
#include "metad/calls/privileges.h"
#include "metad/targets/stored_blob.h"

namespace millrace::metad {

absl::Status CheckBatchSize(const google::protobuf::RepeatedPtrField<proto::TreeEntry>& entries,
                            int blobs) {
  constexpr int kMaxEntries = 4096;
  constexpr size_t kMaxParts = 65536;
  size_t parts = 0;
  for (const proto::TreeEntry& entry : entries) parts += entry.extents_size() + entry.xattrs_size();
  if (entries.size() <= kMaxEntries && blobs <= kMaxEntries && parts <= kMaxParts) {
    return absl::OkStatus();
  }
  return Error(EINVAL,
               absl::StrCat("a call has at most ", kMaxEntries, " entries and as many blobs, and ",
                            kMaxParts, " extents and extended attributes"));
}

absl::Status BlobSources::AddFresh(
    const google::protobuf::RepeatedPtrField<proto::NewBlob>& blobs) {
  for (const proto::NewBlob& blob : blobs) {
    fresh_.insert(BlobId(blob.id()));
    ASSIGN_OR_RETURN(const uint64_t size, CheckSegments(blob));
    if (size > kMaxBlobSize || !sizes_.emplace(BlobId(blob.id()), size).second) {
      return Error(EINVAL, absl::StrCat("blob ", blob.id(), " is too large, or is named twice"));
    }
  }
  return absl::OkStatus();
}

absl::Status BlobSources::AddView(uint64_t id) {
  ASSIGN_OR_RETURN(view_, call_.tables.views.Find(call_.client, call_.who, id));
  return absl::OkStatus();
}

absl::Status BlobSources::AddSnapshot(uint64_t id) {
  const View& view = call_.transaction.view();
  ASSIGN_OR_RETURN(const InodeId owner, DirectoryOfSnapshot(view, id));
  proto::InodeRecord directory;
  RETURN_IF_ERROR(LoadInode(view, owner, directory));
  RETURN_IF_ERROR(call_.reach.Check(directory));
  snapshot_ = id;
  return CheckAccess(directory.attr(), call_.who, R_OK);
}

absl::StatusOr<uint64_t> BlobSources::SizeOf(BlobId id) {
  if (const auto known = sizes_.find(id); known != sizes_.end()) return known->second;
  const View& view = call_.transaction.view();
  bool is_allowed = view_ != nullptr && view_->HasGiven(id);
  if (!is_allowed && snapshot_ != 0) {
    ASSIGN_OR_RETURN(is_allowed, view.Has(Key(Table::kReferences, id, snapshot_)));
  }
  proto::StoredBlob blob;
  if (is_allowed) RETURN_IF_ERROR(FindBlob(view, id, blob).status());
  if (blob.record().plain_size() != 0) compressed_.insert(id);
  return sizes_[id] = PlainSize(blob.record());
}

absl::Status BlobSources::Check(const proto::Extent& extent) {
  if (extent.length() == 0) return Error(EINVAL, "an extent is empty");
  if (extent.blob() == 0) {
    if (extent.data().size() != extent.length() || extent.length() > kMaxInlineExtent) {
      return Error(EINVAL, "an inline extent is too long, or not as long as it says");
    }
    return absl::OkStatus();
  }
  ASSIGN_OR_RETURN(const uint64_t size, SizeOf(BlobId(extent.blob())));
  if (!extent.data().empty() || !FitsWithin(extent.blob_offset(), extent.length(), size)) {
    return Error(EINVAL, "an extent lies outside the blobs that are committed with it");
  }
  const Signer* const signer = call_.tables.signer;
  if (signer == nullptr || fresh_.contains(BlobId(extent.blob()))) return absl::OkStatus();
  return CheckGrant(*signer, extent);
}

// Other files may lie in the same blob.
absl::Status BlobSources::CheckGrant(const Signer& signer, const proto::Extent& extent) {
  const BlobId blob(extent.blob());
  ByteRange range{extent.blob_offset(), extent.length()};
  if (compressed_.contains(blob)) {
    ASSIGN_OR_RETURN(const SegmentTable slice, segments_.Find(blob, range));
    range = slice.stored();
  }
  const Grant grant = Grant::FromProto(extent.grant());
  if (grant.Covers(range.offset, range.length) && signer.IsGenuine(blob, grant)) {
    return absl::OkStatus();
  }
  return Error(EACCES, "an extent reaches beyond its grant");
}

absl::Status BlobSources::Secure() {
  // The transaction keeps the view, and so its pin, even if the view is closed meanwhile.
  if (view_ != nullptr) call_.transaction.OnCommit([view = view_] {});
  if (snapshot_ == 0) return absl::OkStatus();
  // Holds are dropped under the blob lock, and only once their snapshot has been deleted.
  call_.transaction.LockBlobs();
  return DirectoryOfSnapshot(call_.transaction.view(), snapshot_).status();
}

}  // namespace millrace::metad
