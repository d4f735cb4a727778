#include "metad/calls/node.h"

#include <algorithm>
#include <set>

#include "common/limits.h"
#include "metad/calls/privileges.h"
#include "metad/files/extent_map.h"
#include "metad/targets/segment_pages.h"
#include "metad/targets/stored_blob.h"

namespace millrace::metad {
namespace {

constexpr int kMaxExtents = 1024;
constexpr size_t kMaxInlineBytes = kMiB;
constexpr int kMaxSegments = 1 << 16;

// Cuts the list short if it grows too large. Its blobs are in the order of their ids.
absl::Status AddSegments(const View& view, const proto::Attr& file, proto::ExtentList& list) {
  SegmentFinder finder(view);
  int segments = 0;
  for (int i = 0; i < list.extents_size(); ++i) {
    proto::Extent& extent = *list.mutable_extents(i);
    if (extent.blob() == 0) continue;
    if (segments >= kMaxSegments && file.extent_count() > kFewExtents) {
      list.set_end(extent.offset());
      list.mutable_extents()->DeleteSubrange(i, list.extents_size() - i);
      break;
    }
    const auto blob =
        std::ranges::lower_bound(list.blobs(), extent.blob(), {}, &proto::BlobRecord::id);
    RETURN_IF_ERROR(finder.Attach(*blob, extent));
    segments += extent.segments().plain_lengths_size();
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status ListExtents(const View& view, const proto::InodeRecord& file, uint64_t begin,
                         uint64_t end, proto::ExtentList& list,
                         google::protobuf::RepeatedField<uint64_t>* live_bytes) {
  std::set<BlobId> blobs;
  size_t inline_bytes = 0;
  uint64_t covered = end;
  RETURN_IF_ERROR(ScanExtents(view, file, begin, end, [&](Extent& extent) {
    if (extent.blob) blobs.insert(extent.blob);
    inline_bytes += extent.data.size();
    const uint64_t extent_end = extent.end();
    ToWire(std::move(extent), *list.add_extents());
    const bool is_full = list.extents_size() == kMaxExtents || inline_bytes >= kMaxInlineBytes;
    covered = is_full ? extent_end : std::max(end, extent_end);
    return !is_full;
  }));
  list.set_begin(begin);
  list.set_end(covered >= file.attr().size() ? kMaxFileSize : covered);

  for (const BlobId id : blobs) {
    proto::StoredBlob blob;
    ASSIGN_OR_RETURN(const bool found, FindBlob(view, id, blob));
    if (!found) return Damaged(Key(Table::kBlobs, id));
    // Rewriting a blob that a snapshot holds would free nothing, so all of it counts as alive.
    const uint64_t held = blob.holds() > 0 ? PlainSize(blob.record()) : 0;
    if (live_bytes != nullptr) live_bytes->Add(std::max(blob.live_bytes(), held));
    *list.add_blobs() = std::move(*blob.mutable_record());
  }
  return AddSegments(view, file.attr(), list);
}

void AddFewExtents(const View& view, const proto::InodeRecord& file, const proto::Credentials& who,
                   proto::Node& node) {
  const proto::Attr& attr = file.attr();
  if (S_ISREG(attr.mode()) && attr.extent_count() <= kFewExtents &&
      MayUseContents(attr, who, R_OK) &&
      !ListExtents(view, file, 0, kMaxFileSize, *node.mutable_extents()).ok()) {
    node.clear_extents();
  }
}

}  // namespace millrace::metad
