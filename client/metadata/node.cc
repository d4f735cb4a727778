#include "client/metadata/node.h"

#include <algorithm>

#include "common/error.h"
#include "common/limits.h"

namespace millrace::client {
namespace {

absl::StatusOr<NodePtr> TakeNode(proto::Node& wire) {
  auto node = std::make_shared<Node>();
  node->attr = std::move(*wire.mutable_attr());
  if (wire.has_extents()) {
    ASSIGN_OR_RETURN(node->map, ExtentMap::FromProto(wire.extents()));
  }
  return node;
}

}  // namespace

bool Extent::FitsBlob() const {
  if (blob_offset > blob->plain_size || length > blob->plain_size - blob_offset) return false;
  if (segments == nullptr) return !blob->is_compressed();
  return length != 0 && segments->Covers({blob_offset, length}) &&
         segments->stored().end() <= blob->size;
}

std::shared_ptr<const SegmentTable> ShareSegments(const proto::Segments& wire) {
  std::optional<SegmentTable> table = SegmentTable::FromProto(wire);
  return table ? std::make_shared<const SegmentTable>(*std::move(table)) : nullptr;
}

absl::StatusOr<ExtentMapPtr> ExtentMap::FromProto(const proto::ExtentList& list) {
  absl::flat_hash_map<uint64_t, std::shared_ptr<const blob::Blob>> blobs;
  for (const proto::BlobRecord& record : list.blobs()) {
    ASSIGN_OR_RETURN(blob::Blob blob, blob::Blob::FromProto(record));
    blobs[record.id()] = std::make_shared<blob::Blob>(std::move(blob));
  }
  auto map = std::make_shared<ExtentMap>();
  map->begin = list.begin();
  map->end = list.end();
  map->extents.reserve(list.extents_size());
  uint64_t previous_end = 0;
  for (const proto::Extent& wire : list.extents()) {
    Extent extent{.offset = wire.offset(),
                  .length = wire.length(),
                  .blob = wire.blob() == 0 ? nullptr : blobs[wire.blob()],
                  .blob_offset = wire.blob_offset(),
                  .data = wire.data(),
                  .grant = Grant::FromProto(wire.grant())};
    if (wire.has_segments()) extent.segments = ShareSegments(wire.segments());
    const bool has_bytes =
        extent.blob != nullptr ? extent.FitsBlob() : extent.length == extent.data.size();
    if (!has_bytes || extent.offset < previous_end || extent.offset > kMaxFileSize) {
      return Error(EIO, "metad sent a malformed list of extents");
    }
    previous_end = extent.end();
    map->extents.push_back(std::move(extent));
  }
  return map;
}

std::span<const Extent> ExtentMap::Overlapping(uint64_t from, uint64_t to) const {
  const auto first = std::ranges::upper_bound(extents, from, {}, &Extent::end);
  return {first, std::ranges::lower_bound(first, extents.end(), to, {}, &Extent::offset)};
}

size_t ExtentMap::MemoryUsed() const {
  size_t bytes = sizeof *this;
  for (const Extent& extent : extents) {
    bytes += sizeof extent + sizeof(blob::Blob) + extent.data.size();
    if (extent.segments != nullptr) bytes += extent.segments->MemoryUsed();
  }
  return bytes;
}

absl::StatusOr<Answer> Answer::Decode(proto::Response response) {
  RETURN_IF_ERROR(FromProto(response.error()));
  Answer answer;
  const auto& blobs = response.node().extents().blobs();
  for (int i = 0; i < std::min(blobs.size(), response.live_bytes_size()); ++i) {
    answer.live_bytes[BlobId(blobs[i].id())] = response.live_bytes(i);
  }
  if (response.has_node()) {
    ASSIGN_OR_RETURN(answer.node, TakeNode(*response.mutable_node()));
  }
  for (proto::Attr& attr : *response.mutable_others()) {
    answer.others.push_back(std::make_shared<Node>(std::move(attr), nullptr));
  }
  if (response.has_listing()) {
    for (proto::Listing::Entry& entry : *response.mutable_listing()->mutable_entries()) {
      NodePtr& node = answer.entries.emplace_back();
      if (!entry.has_node()) continue;
      ASSIGN_OR_RETURN(node, TakeNode(*entry.mutable_node()));
      entry.clear_node();
    }
  }
  answer.response = std::move(response);
  return answer;
}

}  // namespace millrace::client
