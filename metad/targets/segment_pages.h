// The segments of compressed blobs, as they are stored.
//
// A blob's table is cut into pages by plain offset, so that a small extent loads little of it.
#pragma once

#include <cstdint>

#include "absl/status/statusor.h"
#include "common/ids.h"
#include "common/segments.h"
#include "metad/store/transaction.h"
#include "metad/store/view.h"
#include "proto/trees.pb.h"

namespace millrace::metad {

// The plain size of a blob that is being committed. EINVAL if its segments do not describe it.
absl::StatusOr<uint64_t> CheckSegments(const proto::NewBlob& blob);

// These do nothing for a blob that is not compressed. PutSegments sets the record's `plain_size`.
absl::Status PutSegments(Transaction& transaction, const proto::NewBlob& blob,
                         proto::BlobRecord& record);
void DeleteSegments(Transaction& transaction, const proto::BlobRecord& record);

uint64_t SegmentPageCount(const proto::BlobRecord& record);

// It keeps the last page, which the next file of a pack is likely to need. Not thread-safe.
class SegmentFinder {
 public:
  explicit SegmentFinder(const View& view) : view_(view) {}

  // The slice of a compressed blob's table for a range of it.
  absl::StatusOr<SegmentTable> Find(BlobId blob, ByteRange plain);

  // Gives the extent its segments, if `blob` is compressed.
  absl::Status Attach(const proto::BlobRecord& blob, proto::Extent& extent);

 private:
  absl::Status Load(BlobId blob, uint64_t page);

  const View& view_;
  BlobId blob_;
  uint64_t page_ = 0;
  SegmentTable table_;
};

}  // namespace millrace::metad
