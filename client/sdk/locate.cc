// Client: where the bytes of a file are.

#include <sys/stat.h>

#include <algorithm>
#include <map>

#include "client/path_walk.h"
#include "client/sdk/state.h"
#include "client/snapshots/inode_numbers.h"
#include "client/snapshots/moved_blobs.h"
#include "common/error.h"

namespace millrace {
namespace {

// Adds up the bytes that each target holds of the extents.
void CountShares(const client::ExtentMap& map, uint64_t from, std::map<TargetId, uint64_t>& shares,
                 Placement& placement) {
  for (const client::Extent& extent : map.Overlapping(from, map.end)) {
    const uint64_t begin = std::max(extent.offset, from);
    const uint64_t length = std::min(extent.end(), map.end) - begin;
    if (extent.blob == nullptr) {
      placement.inline_bytes += length;
      continue;
    }
    const ByteRange stored = extent.StoredFor(begin, begin + length);
    if (const auto& place = extent.blob->tier)
      placement.offloaded_bytes[place->tier] += stored.length;
    for (const blob::ChunkPart& part : extent.blob->Split(stored.offset, stored.length)) {
      for (const TargetId target : extent.blob->TargetsOf(part.chunk)) shares[target] += part.take;
    }
    // Parity counts in proportion.
    const blob::Blob& blob = *extent.blob;
    for (const TargetId target : std::span(blob.targets).last(blob.parity_shards)) {
      shares[target] += stored.length / blob.data_shards;
    }
  }
}

absl::StatusOr<Placement> PlacementOf(const Client::State& state, std::string_view path) {
  client::Context context = state.NewContext();
  client::FileSystem& files = *state.files;
  ASSIGN_OR_RETURN(const client::NodePtr node, Find(files, context, path));
  if (S_ISDIR(node->attr.mode())) return Error(EISDIR);
  Placement placement;
  std::map<TargetId, uint64_t> shares;
  for (uint64_t offset = 0; offset < node->attr.size();) {
    context.patience.NoteProgress();
    ASSIGN_OR_RETURN(const client::Answer answer,
                     files.Of(node->id()).GetExtents(context, node->id(), offset));
    client::MovedBlobs moved;  // A manifest says where blobs were when it was written.
    if (!client::IsLive(node->id())) {
      client::Session& session = files.data_path().metadata.session();
      RETURN_IF_ERROR(moved.Fetch(session, context.patience, *answer.node->map, offset).status());
    }
    CountShares(*moved.Update(answer.node->map), offset, shares, placement);
    offset = answer.node->map->end;
  }
  for (const auto& [id, bytes] : shares) {
    blob::Targets::Description target = files.data_path().targets.Describe(id);
    placement.targets.push_back({.target = id.value(),
                                 .name = std::move(target.name),
                                 .host = std::move(target.host),
                                 .up = target.up,
                                 .bytes = bytes});
  }
  return placement;
}

}  // namespace

absl::StatusOr<Placement> Client::Locate(std::string_view path) const {
  return About(path, PlacementOf(*state_, path));
}

}  // namespace millrace
