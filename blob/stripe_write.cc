#include "blob/stripe_write.h"

#include "blob/erasure.h"
#include "common/checksum.h"
#include "common/error.h"
#include "proto/chunks.pb.h"

namespace millrace::blob {

absl::StatusOr<std::vector<fabric::Slice>> ParityOf(Targets& targets, const Stripes& stripes,
                                                    std::span<const fabric::Slice> pieces) {
  std::vector<fabric::Slice> parity(stripes.parity_shards, {.length = pieces.front().length});
  if (parity.empty()) return parity;
  std::vector<Shard> inputs;
  for (uint32_t i = 0; i < stripes.data_shards; ++i) {
    inputs.push_back(
        {.index = i, .bytes = i < pieces.size() ? pieces[i].bytes() : std::span<char>()});
  }
  std::vector<Shard> outputs;
  for (fabric::Slice& slice : parity) {
    ASSIGN_OR_RETURN(slice.buffer, targets.Allocate(slice.length));
    outputs.push_back({.index = stripes.data_shards + static_cast<uint32_t>(outputs.size()),
                       .bytes = slice.bytes()});
  }
  ComputeShards(stripes, inputs, outputs);
  return parity;
}

void DescribeWrite(const Blob& blob, uint32_t chunk, std::span<const char> bytes,
                   proto::ChunkRequest& request) {
  proto::NewChunk& description = *request.mutable_write()->add_chunks();
  description.set_blob(blob.id.value());
  description.set_chunk(chunk);
  description.set_generation(blob.generation);
  description.set_length(bytes.size());
  description.set_grant(blob.write_grant);
  const Stripes stripes = blob.stripes();
  description.set_blob_offset(stripes.OffsetOf(chunk));
  if (stripes.is_coded() || stripes.first_chunk != 0) {
    const uint64_t stripe = (chunk - stripes.first_chunk) / stripes.stripe_chunks();
    description.set_stripe_offset(stripe * stripes.stripe_bytes());
    description.set_piece_size(stripes.chunk_size);
    description.set_pieces(stripes.stripe_pieces());
  }
  const std::vector<uint32_t> checksums = FrameChecksums(blob.id, description.blob_offset(), bytes);
  description.mutable_checksums()->Add(checksums.begin(), checksums.end());
}

}  // namespace millrace::blob
