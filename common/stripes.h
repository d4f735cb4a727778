// How a blob's bytes are cut into numbered chunks, and which targets hold each.
//
// Without an erasure code, the blob's pieces are its chunks. With K+M, each K pieces make a stripe,
// and M chunks of parity follow them. The last stripe may be short: the pieces that it lacks are
// not stored and count as zeros, and its parity is as long as its first piece. Either way, chunks
// go round-robin over the columns.
#pragma once

#include <cstdint>
#include <span>

#include "common/limits.h"

namespace millrace {

struct Stripes {
  // Of a proto::BlobRecord. As a template it keeps protobuf out of this header.
  template <typename Record>
  static Stripes Of(const Record& blob) {
    return {.size = blob.size(),
            .chunk_size = blob.chunk_size(),
            .data_shards = blob.data_shards(),
            .parity_shards = blob.parity_shards(),
            .first_chunk = blob.first_chunk()};
  }

  // A blob that is cut anew numbers its chunks from a place that only this way of cutting has. So a
  // number always means the same bytes, even to a reader whose record is out of date.
  Stripes Renumbered() const;
  // The inverse: how the blob with this chunk was cut, if it is not the way that it was written.
  static Stripes OfRenumbered(uint32_t chunk, uint64_t size);
  static constexpr uint32_t kNumbersPerCut = 1 << 16;

  // Whether the functions below may be called.
  bool IsValid() const;

  bool is_coded() const { return data_shards != 0; }
  uint32_t stripe_pieces() const { return is_coded() ? data_shards : 1; }
  uint32_t stripe_chunks() const { return stripe_pieces() + parity_shards; }
  uint64_t stripe_bytes() const { return uint64_t{stripe_pieces()} * chunk_size; }
  uint32_t stripe_count() const { return DivideRoundingUp(size, stripe_bytes()); }
  uint32_t end_chunk() const { return first_chunk + (stripe_count() * stripe_chunks()); }

  uint32_t ChunkOfPiece(uint32_t piece) const {
    return first_chunk + (piece / stripe_pieces() * stripe_chunks()) + (piece % stripe_pieces());
  }
  uint32_t ShardOf(uint32_t chunk) const { return (chunk - first_chunk) % stripe_chunks(); }
  // 0 for a chunk that does not exist.
  uint32_t LengthOf(uint32_t chunk) const;
  // What seeds its checksums.
  uint64_t OffsetOf(uint32_t chunk) const { return uint64_t{chunk} * chunk_size; }

  bool operator==(const Stripes&) const = default;

  uint64_t size = 0;
  uint32_t chunk_size = 0;
  uint32_t data_shards = 0;
  uint32_t parity_shards = 0;
  uint32_t first_chunk = 0;
};

// Whether a proto::BlobRecord makes sense.
template <typename Record>
bool IsWellFormed(const Record& blob) {
  const Stripes stripes = Stripes::Of(blob);
  const auto targets = static_cast<uint32_t>(blob.targets_size());
  if (!stripes.IsValid() || blob.plain_size() > kMaxBlobSize) return false;
  if (blob.plain_size() != 0 && blob.plain_size() <= blob.size()) return false;
  if (blob.has_tier()) {
    return targets == 0 && !stripes.is_coded() && stripes.first_chunk == 0 && blob.copies() > 0 &&
           blob.copies() <= kMaxCopies;
  }
  if (stripes.is_coded()) return blob.copies() == 1 && targets == stripes.stripe_chunks();
  return blob.copies() > 0 && blob.copies() <= kMaxCopies && targets > 0 &&
         targets % blob.copies() == 0 && targets / blob.copies() <= kMaxStripeWidth;
}

// These need a record that is well formed. That of an offloaded blob has no columns.
template <typename Record>
uint32_t ColumnCount(const Record& blob) {
  return blob.targets_size() / blob.copies();
}

template <typename Record>
std::span<const uint32_t> TargetsOfColumn(const Record& blob, uint32_t column) {
  return {blob.targets().data() + (size_t{column} * blob.copies()), blob.copies()};
}

template <typename Record>
std::span<const uint32_t> TargetsOfChunk(const Record& blob, uint32_t chunk) {
  if (blob.has_tier()) return {};
  return TargetsOfColumn(blob, (chunk - blob.first_chunk()) % ColumnCount(blob));
}

// How many of a blob's targets can be lost, whichever they are.
template <typename Record>
uint32_t LossesSurvived(const Record& blob) {
  return blob.copies() - 1 + blob.parity_shards();
}

// Whether two proto::Layouts are the same.
template <typename Layout>
bool SameLayout(const Layout& one, const Layout& other) {
  return one.copies() == other.copies() && one.stripe_width() == other.stripe_width() &&
         one.chunk_size() == other.chunk_size() && one.data_shards() == other.data_shards() &&
         one.codec() == other.codec();
}

// How many distinct targets a stripe of this layout needs.
template <typename Layout>
uint32_t TargetsNeeded(const Layout& layout) {
  return layout.copies() + (layout.data_shards() != 0 ? layout.data_shards() - 1 : 0);
}

}  // namespace millrace
