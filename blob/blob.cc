#include "blob/blob.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "common/error.h"
#include "common/limits.h"
#include "common/segments.h"
#include "proto/types.pb.h"

namespace millrace::blob {

absl::StatusOr<Blob> Blob::FromProto(const proto::BlobRecord& record) {
  if (record.id() == 0 || !IsWellFormed(record)) {
    return Error(EIO, absl::StrCat("the record of blob ", record.id(), " is malformed"));
  }
  Blob blob{.id = BlobId(record.id()),
            .size = record.size(),
            .chunk_size = record.chunk_size(),
            .copies = record.copies(),
            .generation = record.generation(),
            .data_shards = record.data_shards(),
            .parity_shards = record.parity_shards(),
            .first_chunk = record.first_chunk(),
            .write_grant = record.write_grant(),
            .plain_size = PlainSize(record)};
  if (const proto::TierPlace& place = record.tier(); record.has_tier()) {
    blob.tier = {place.tier(), place.object(), place.offset(), place.tag()};
  }
  blob.targets.reserve(record.targets_size());
  for (const uint32_t target : record.targets()) blob.targets.emplace_back(target);
  return blob;
}

std::span<const TargetId> Blob::TargetsOf(uint32_t chunk) const {
  if (tier) return {};
  return std::span(targets).subspan((chunk - first_chunk) % columns() * copies, copies);
}

std::vector<ChunkPart> Blob::Split(uint64_t offset, uint64_t length) const {
  std::vector<ChunkPart> parts;
  for (const uint64_t end = offset + length; offset < end;) {
    const uint64_t chunk_start = RoundDown(offset, chunk_size);
    const uint64_t stop = std::min(end, chunk_start + chunk_size);
    const uint64_t frames_start = RoundDown(offset, kFrameSize);
    const uint64_t frames_stop = std::min(RoundUp(stop, kFrameSize), size);
    parts.push_back({.chunk = stripes().ChunkOfPiece(offset / chunk_size),
                     .offset = static_cast<uint32_t>(frames_start - chunk_start),
                     .length = static_cast<uint32_t>(frames_stop - frames_start),
                     .skip = static_cast<uint32_t>(offset - frames_start),
                     .take = static_cast<uint32_t>(stop - offset)});
    offset = stop;
  }
  return parts;
}

}  // namespace millrace::blob
