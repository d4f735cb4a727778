#include "client/bulk/recompress.h"

#include <algorithm>
#include <utility>

#include "client/bulk/rewrite.h"
#include "common/error.h"
#include "common/limits.h"
#include "common/segments.h"

namespace millrace::client {
namespace {

constexpr uint64_t kRecodedBytes = 16 * kMiB;
constexpr int kRecodedExtents = 1024;

}  // namespace

absl::Status Recompressor::Add(const proto::TreePage& page) {
  for (const proto::TreeEntry& entry : page.entries()) {
    const auto needs = [this](const proto::Extent& extent) { return Needs(extent); };
    if (std::ranges::none_of(entry.extents(), needs)) continue;
    const uint64_t inode = entry.attr().inode();
    if (std::exchange(last_file_, inode) != inode) RETURN_IF_ERROR(AddFile(inode));
  }
  return absl::OkStatus();
}

absl::Status Recompressor::Flush() {
  batch_bytes_ = 0;
  return RewriteFiles(path_, context_, std::exchange(batch_, {}),
                      codec_ == proto::CODEC_NONE ? Rewriting::kAlways : Rewriting::kIfItShrinks);
}

bool Recompressor::Needs(const proto::Extent& extent) const {
  if (codec_ == proto::CODEC_NONE) return extent.has_segments();
  return extent.blob() != 0 && !extent.has_segments() && extent.length() > kMinSegmentSize;
}

// It asks for the extents again, since the scan's are as old as its view.
absl::Status Recompressor::AddFile(uint64_t inode) {
  for (uint64_t offset = 0; offset < kMaxFileSize;) {
    context_.patience.NoteProgress();
    proto::Request request = context_.NewRequest();
    request.set_want_leases(false);
    request.mutable_get_extents()->set_inode(inode);
    request.mutable_get_extents()->set_offset(offset);
    request.mutable_get_extents()->set_length(kMaxFileSize - offset);
    const absl::StatusOr<Answer> answer = path_.metadata.Ask(context_, std::move(request));
    if (ErrnoOf(answer.status()) == ESTALE) break;  // It has been deleted.
    RETURN_IF_ERROR(answer.status());
    const proto::ExtentList& list = answer->response.node().extents();
    if (answer->node == nullptr || list.end() <= offset) return Incomplete();
    if (answer->node->attr.layout().codec() != codec_) break;
    for (const proto::Extent& extent : list.extents()) {
      if (!Needs(extent)) continue;
      const auto blob = std::ranges::find(list.blobs(), extent.blob(), &proto::BlobRecord::id);
      if (blob == list.blobs().end()) return Incomplete();
      if (blob->has_tier()) continue;  // Rewriting it would bring it back to the drives.
      RETURN_IF_ERROR(AddExtent(answer->node->attr, extent, *blob));
    }
    offset = list.end();
  }
  return absl::OkStatus();
}

absl::Status Recompressor::AddExtent(const proto::Attr& file, const proto::Extent& extent,
                                     const proto::BlobRecord& blob) {
  for (uint64_t done = 0; done < extent.length();) {
    const uint64_t length = std::min(extent.length() - done, kRecodedBytes);
    if (batch_bytes_ + length > kRecodedBytes || batch_.entries_size() == kRecodedExtents) {
      RETURN_IF_ERROR(Flush());
    }
    *batch_.add_blobs() = blob;
    proto::TreeEntry& entry = *batch_.add_entries();
    *entry.mutable_attr() = file;
    proto::Extent& part = *entry.add_extents() = extent;
    part.set_offset(extent.offset() + done);
    part.set_blob_offset(extent.blob_offset() + done);
    part.set_length(length);
    batch_bytes_ += length;
    done += length;
  }
  return absl::OkStatus();
}

}  // namespace millrace::client
