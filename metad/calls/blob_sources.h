// The blobs that the extents of one call may name: those that it commits, and those of a view or a
// snapshot that the caller may read.
#pragma once

#include <cstdint>
#include <memory>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "metad/calls/call.h"
#include "metad/targets/segment_pages.h"

namespace millrace::metad {

inline bool FitsWithin(uint64_t offset, uint64_t length, uint64_t limit) {
  return offset <= limit && length <= limit - offset;
}

// EINVAL if a call for many files has more entries, blobs or extents than one batch should hold.
absl::Status CheckBatchSize(const google::protobuf::RepeatedPtrField<proto::TreeEntry>& entries,
                            int blobs);

class BlobSources {
 public:
  explicit BlobSources(Call& call) : call_(call), segments_(call.transaction.view()) {}

  absl::Status AddFresh(const google::protobuf::RepeatedPtrField<proto::NewBlob>& blobs);
  absl::Status AddView(uint64_t id);
  absl::Status AddSnapshot(uint64_t id);

  // EINVAL unless the extent is well formed, and inline or within one of the blobs.
  // EACCES if that is not a fresh one, and the extent has no grant.
  absl::Status Check(const proto::Extent& extent);

  // Makes the blobs that were checked last until the commit, or gives ESTALE. Call it last.
  absl::Status Secure();

 private:
  // In plain bytes. 0 if it may not be named.
  absl::StatusOr<uint64_t> SizeOf(BlobId id);
  absl::Status CheckGrant(const Signer& signer, const proto::Extent& extent);

  Call& call_;
  absl::flat_hash_map<BlobId, uint64_t> sizes_;
  absl::flat_hash_set<BlobId> fresh_;
  absl::flat_hash_set<BlobId> compressed_;  // Of the others.
  SegmentFinder segments_;
  std::shared_ptr<TreeView> view_;
  uint64_t snapshot_ = 0;
};

}  // namespace millrace::metad
