#include "client/bulk/rewrite.h"

#include <algorithm>
#include <utility>

#include "client/bulk/pack.h"
#include "client/files/range_read.h"
#include "common/error.h"
#include "common/limits.h"
#include "common/stripes.h"

namespace millrace::client {
namespace {

constexpr uint64_t kPackBytes = 16 * kMiB;
constexpr size_t kPackExtents = 1024;

using Blobs = absl::flat_hash_map<uint64_t, const proto::BlobRecord*>;

// Files of one layout, which go into one new pack.
struct Group {
  std::vector<const proto::TreeEntry*> files;
  std::vector<FileRange> ranges;  // One for each of their extents.
  uint64_t bytes = 0;
};

absl::Status Join(const proto::TreeEntry& file, const Blobs& blobs, Group& group) {
  for (const proto::Extent& extent : file.extents()) {
    proto::ExtentList list;
    *list.add_extents() = extent;
    if (const auto blob = blobs.find(extent.blob()); blob != blobs.end()) {
      *list.add_blobs() = *blob->second;
    }
    ASSIGN_OR_RETURN(ExtentMapPtr map, ExtentMap::FromProto(list));
    group.ranges.push_back({std::move(map), extent.offset(), extent.length()});
    group.bytes += extent.length();
  }
  group.files.push_back(&file);
  return absl::OkStatus();
}

// What cannot be read stays where it is. If it has been deleted meanwhile, nothing is amiss.
absl::Status RewriteGroup(const DataPath& path, Context& context, const Group& group,
                          Rewriting when, absl::Status& unread) {
  if (group.files.empty()) return absl::OkStatus();
  context.patience.NoteProgress();
  const RangeRead read(path.targets, group.ranges);
  RETURN_IF_ERROR(read.Await(context.patience));
  Pack pack(path, context, group.files.front()->attr().layout());
  proto::Request request = context.NewRequest();
  request.set_want_leases(false);
  proto::Repack& call = *request.mutable_repack();
  size_t index = 0;
  for (const proto::TreeEntry* const file : group.files) {
    proto::TreeEntry moved;
    moved.mutable_attr()->set_inode(file->attr().inode());
    moved.mutable_attr()->set_data_version(file->attr().data_version());
    for (const proto::Extent& extent : file->extents()) {
      uint64_t offset = extent.offset();
      Bytes bytes;
      const absl::Status got = read.Collect(index++, offset, offset + extent.length(), bytes);
      if (!got.ok()) {
        unread.Update(got);
        continue;
      }
      for (const std::span<const char> piece : bytes.pieces) {
        RETURN_IF_ERROR(pack.Add(moved, offset, piece));
        offset += piece.size();
      }
    }
    if (!moved.extents().empty()) *call.add_entries() = std::move(moved);
  }
  if (call.entries().empty()) return absl::OkStatus();
  RETURN_IF_ERROR(pack.Finish(*call.mutable_entries(), *call.mutable_blobs()));
  if (when == Rewriting::kIfItShrinks &&
      std::ranges::none_of(call.blobs(), &proto::NewBlob::has_segments)) {
    pack.Abandon();
    return absl::OkStatus();
  }
  return pack.Commit(std::move(request)).status();
}

}  // namespace

absl::Status RewriteFiles(const DataPath& path, Context& context, const proto::TreePage& page,
                          Rewriting when) {
  Blobs blobs;
  for (const proto::BlobRecord& record : page.blobs()) blobs[record.id()] = &record;
  absl::Status unread;
  Group group;
  for (const proto::TreeEntry& file : page.entries()) {
    if (group.bytes >= kPackBytes || group.ranges.size() >= kPackExtents ||
        (!group.files.empty() &&
         !SameLayout(file.attr().layout(), group.files.front()->attr().layout()))) {
      RETURN_IF_ERROR(RewriteGroup(path, context, std::exchange(group, {}), when, unread));
    }
    RETURN_IF_ERROR(Join(file, blobs, group));
  }
  RETURN_IF_ERROR(RewriteGroup(path, context, group, when, unread));
  return ErrnoOf(unread) == ENOENT ? absl::OkStatus() : unread;
}

}  // namespace millrace::client
