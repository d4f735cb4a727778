#include "metad/targets/segment_pages.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "common/error.h"
#include "common/limits.h"

namespace millrace::metad {
namespace {

constexpr uint64_t kPlainBytesPerPage = 4 * kMiB;

absl::StatusOr<SegmentTable> SegmentsOf(const proto::NewBlob& blob) {
  std::optional<SegmentTable> table = SegmentTable::FromProto(blob.segments());
  if (!table || table->plain().offset != 0 || table->stored().length != blob.size() ||
      !table->saves_room()) {
    return Error(EINVAL, absl::StrCat("the segments of blob ", blob.id(), " do not describe it"));
  }
  return *std::move(table);
}

ByteRange PartInPage(ByteRange plain, uint64_t page) {
  const uint64_t begin = std::max(plain.offset, page * kPlainBytesPerPage);
  return {begin, std::min(plain.end(), (page + 1) * kPlainBytesPerPage) - begin};
}

}  // namespace

absl::StatusOr<uint64_t> CheckSegments(const proto::NewBlob& blob) {
  if (!blob.has_segments()) return blob.size();
  ASSIGN_OR_RETURN(const SegmentTable table, SegmentsOf(blob));
  return table.plain().length;
}

absl::Status PutSegments(Transaction& transaction, const proto::NewBlob& blob,
                         proto::BlobRecord& record) {
  if (!blob.has_segments()) return absl::OkStatus();
  ASSIGN_OR_RETURN(const SegmentTable table, SegmentsOf(blob));
  record.set_plain_size(table.plain().length);
  proto::Segments wire;
  for (uint64_t page = 0; page < SegmentPageCount(record); ++page) {
    table.Slice(PartInPage(table.plain(), page)).ToProto(wire);
    transaction.Put(Key(Table::kSegments, record.id(), page), wire);
  }
  return absl::OkStatus();
}

void DeleteSegments(Transaction& transaction, const proto::BlobRecord& record) {
  for (uint64_t page = 0; page < SegmentPageCount(record); ++page) {
    transaction.Delete(Key(Table::kSegments, record.id(), page));
  }
}

uint64_t SegmentPageCount(const proto::BlobRecord& record) {
  return DivideRoundingUp(record.plain_size(), kPlainBytesPerPage);
}

absl::StatusOr<SegmentTable> SegmentFinder::Find(BlobId blob, ByteRange plain) {
  if (plain.length == 0 || plain.length > kMaxBlobSize || plain.offset > kMaxBlobSize) {
    return Damaged(Key(Table::kSegments, blob));
  }
  SegmentTable found;
  const uint64_t last = (plain.end() - 1) / kPlainBytesPerPage;
  for (uint64_t page = plain.offset / kPlainBytesPerPage; page <= last; ++page) {
    RETURN_IF_ERROR(Load(blob, page));
    const ByteRange part = PartInPage(plain, page);
    if (!table_.Covers(part) || !found.Extend(table_.Slice(part))) {
      return Damaged(Key(Table::kSegments, blob, page));
    }
  }
  return found;
}

absl::Status SegmentFinder::Attach(const proto::BlobRecord& blob, proto::Extent& extent) {
  if (blob.plain_size() == 0) return absl::OkStatus();
  ASSIGN_OR_RETURN(const SegmentTable slice,
                   Find(BlobId(blob.id()), {extent.blob_offset(), extent.length()}));
  slice.ToProto(*extent.mutable_segments());
  return absl::OkStatus();
}

absl::Status SegmentFinder::Load(BlobId blob, uint64_t page) {
  if (blob == blob_ && page == page_) return absl::OkStatus();
  const std::string key = Key(Table::kSegments, blob, page);
  proto::Segments wire;
  RETURN_IF_ERROR(view_.Load(key, wire));
  std::optional<SegmentTable> table = SegmentTable::FromProto(wire);
  if (!table) return Damaged(key);
  blob_ = blob;
  page_ = page;
  table_ = *std::move(table);
  return absl::OkStatus();
}

}  // namespace millrace::metad
