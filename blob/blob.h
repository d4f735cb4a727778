// A blob's record, and the arithmetic of its stripes.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "common/ids.h"
#include "common/stripes.h"

namespace millrace::proto {
class BlobRecord;
}  // namespace millrace::proto

namespace millrace::blob {

// What a range of a blob needs of one chunk: the whole frames around it.
struct ChunkPart {
  uint32_t chunk = 0;
  uint32_t offset = 0;  // Of the frames, in the chunk.
  uint32_t length = 0;
  uint32_t skip = 0;  // The range's own bytes, among the frames.
  uint32_t take = 0;
};

// See proto::TierPlace.
struct TierPlace {
  uint64_t tier = 0;
  uint64_t object = 0;
  uint32_t offset = 0;
  uint64_t tag = 0;
};

// See proto::BlobRecord.
struct Blob {
  // EIO if the record makes no sense.
  static absl::StatusOr<Blob> FromProto(const proto::BlobRecord& record);

  Stripes stripes() const { return {size, chunk_size, data_shards, parity_shards, first_chunk}; }
  bool is_compressed() const { return plain_size > size; }
  size_t columns() const { return targets.size() / copies; }
  std::span<const TargetId> TargetsOf(uint32_t chunk) const;  // None if it is offloaded.

  // The range must lie within the blob.
  std::vector<ChunkPart> Split(uint64_t offset, uint64_t length) const;

  BlobId id;
  uint64_t size = 0;
  uint32_t chunk_size = 0;
  uint32_t copies = 0;
  uint32_t generation = 0;
  uint32_t data_shards = 0;
  uint32_t parity_shards = 0;
  uint32_t first_chunk = 0;
  std::vector<TargetId> targets;
  uint64_t write_grant = 0;
  uint64_t plain_size = 0;  // The same as `size`, unless it is compressed.
  std::optional<TierPlace> tier = {};
};

}  // namespace millrace::blob
