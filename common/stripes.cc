#include "common/stripes.h"

#include <algorithm>
#include <bit>

namespace millrace {
namespace {

// The bits of a chunk's number above those that count the chunks. The lowest field is never 0.
constexpr int kSizeBits = 3;
constexpr int kDataBits = 5;

}  // namespace

Stripes Stripes::Renumbered() const {
  const uint32_t size_code = std::bit_width(chunk_size / kMinChunkSize);
  Stripes result = *this;
  result.first_chunk =
      kNumbersPerCut * (size_code | (data_shards | parity_shards << kDataBits) << kSizeBits);
  return result;
}

Stripes Stripes::OfRenumbered(uint32_t chunk, uint64_t size) {
  const uint32_t code = chunk / kNumbersPerCut;
  return {.size = size,
          .chunk_size = (kMinChunkSize / 2) << (code % (1 << kSizeBits)),
          .data_shards = (code >> kSizeBits) % (1 << kDataBits),
          .parity_shards = code >> (kSizeBits + kDataBits),
          .first_chunk = code * kNumbersPerCut};
}

bool Stripes::IsValid() const {
  if (size > kMaxBlobSize || !std::has_single_bit(chunk_size) || chunk_size < kMinChunkSize ||
      chunk_size > kMaxChunkSize) {
    return false;
  }
  const bool code_is_valid = is_coded()
                                 ? data_shards >= kMinDataShards && data_shards <= kMaxDataShards &&
                                       parity_shards > 0 && parity_shards < kMaxCopies
                                 : parity_shards == 0;
  return code_is_valid && (first_chunk == 0 || first_chunk == Renumbered().first_chunk);
}

uint32_t Stripes::LengthOf(uint32_t chunk) const {
  if (chunk < first_chunk) return 0;
  const uint32_t shard = ShardOf(chunk);
  const uint64_t start = ((chunk - first_chunk) / stripe_chunks() * stripe_bytes()) +
                         (shard < stripe_pieces() ? uint64_t{shard} * chunk_size : 0);
  return std::min<uint64_t>(size - std::min(size, start), chunk_size);
}

}  // namespace millrace
