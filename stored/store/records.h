// What a target knows of its chunks, its containers and itself.
#pragma once

#include <compare>
#include <cstdint>
#include <utility>
#include <vector>

#include "common/ids.h"
#include "common/limits.h"
#include "stored/drive/drive.h"

namespace millrace::stored {

struct ChunkKey {
  BlobId blob;
  uint32_t chunk = 0;

  auto operator<=>(const ChunkKey&) const = default;

  template <typename Hash>
  friend Hash AbslHashValue(Hash hash, const ChunkKey& key) {
    return Hash::combine(std::move(hash), key.blob, key.chunk);
  }
};

// The fields of these four are described in proto/stored_index.proto.
struct StripePlace {
  // To and from a proto::NewChunk or a proto::StoredChunk.
  template <typename Proto>
  static StripePlace FromProto(const Proto& chunk) {
    return {chunk.stripe_offset(), chunk.piece_size(), chunk.pieces()};
  }
  template <typename Proto>
  void ToProto(Proto& chunk) const {
    chunk.set_stripe_offset(offset);
    chunk.set_piece_size(piece_size);
    chunk.set_pieces(pieces);
  }

  uint64_t offset = 0;
  uint32_t piece_size = 0;
  uint32_t pieces = 0;
};

struct ChunkRecord {
  uint32_t generation = 0;
  uint32_t length = 0;
  uint64_t blob_offset = 0;
  ContainerId container;
  uint64_t offset = 0;
  std::vector<uint32_t> checksums;
  StripePlace stripe = {};

  Location location() const {
    return {.container = container, .offset = offset, .size = RoundUp(length, kBlockSize)};
  }
};

struct ContainerRecord {
  uint64_t end = 0;
  uint64_t used_bytes = 0;
};

struct Membership {
  TargetId target;
  uint64_t journal_position = 0;
  bool metad_went_back = false;

  bool operator==(const Membership&) const = default;
};

// The fields of these three are described in proto/types.proto and proto/cluster.proto.
struct Share {
  uint32_t first_chunk = 0;
  uint32_t end_chunk = 0;
  uint32_t columns = 0;
  uint64_t mask = 0;

  bool Covers(uint32_t chunk) const {
    return chunk >= first_chunk && chunk < end_chunk && columns != 0 &&
           ((mask >> ((chunk - first_chunk) % columns % kMaxStripeWidth)) & 1) != 0;
  }
  auto operator<=>(const Share&) const = default;
};

struct DeleteOrder {
  BlobId blob;
  uint32_t generation = 0;
  uint32_t first_chunk = 0;
  Share keep = {};

  auto operator<=>(const DeleteOrder&) const = default;
};

struct Holding {
  BlobId blob;
  uint32_t generation = 0;
  uint32_t last_chunk = 0;
  uint32_t chunks = 0;

  bool operator==(const Holding&) const = default;
};

}  // namespace millrace::stored
