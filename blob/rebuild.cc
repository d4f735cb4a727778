// The part of Read that computes a piece from the other shards of its stripe.
#include <algorithm>
#include <bit>

#include "blob/erasure.h"
#include "blob/read.h"

namespace millrace::blob {
namespace {

constexpr uint32_t Bit(uint32_t index) { return uint32_t{1} << index; }

}  // namespace

bool Read::AskOtherShards(Piece& piece, Pieces& ask) {
  const Blob& blob = *piece.blob;
  const Stripes stripes = blob.stripes();
  const uint32_t first = piece.chunk - stripes.ShardOf(piece.chunk);
  const auto length_of = [&](uint32_t shard) -> uint32_t {
    const uint32_t whole = stripes.LengthOf(first + shard);
    return std::min<uint64_t>(RoundUp(piece.length, kFrameSize),
                              whole - std::min(whole, piece.offset));
  };
  const auto add = [&](uint32_t shard) {
    piece.shards_tried |= Bit(shard);
    const uint32_t length = length_of(shard);
    Piece& other = shards_.emplace_back(Piece{.blob = piece.blob,
                                              .chunk = first + shard,
                                              .offset = piece.offset,
                                              .length = length,
                                              .grant = piece.grant,
                                              .serves = &piece,
                                              .finished = length == 0});
    piece.shards.push_back(&other);
    if (!other.finished) ask.push_back(&other);
  };

  piece.shards_tried |= Bit(stripes.ShardOf(piece.chunk));
  const auto wants_more = [&] { return piece.shards.size() < stripes.data_shards; };
  const uint32_t untried = stripes.stripe_chunks() - std::popcount(piece.shards_tried);
  if (piece.shards.size() + untried < stripes.data_shards) return false;
  // Shards that end before the piece are known to be zeros.
  for (uint32_t shard = 0; shard < stripes.data_shards && wants_more(); ++shard) {
    if ((piece.shards_tried & Bit(shard)) == 0 && length_of(shard) == 0) add(shard);
  }
  while (wants_more()) add(targets_.Choose(blob.targets, piece.shards_tried));
  return true;
}

void Read::Rebuild(Piece& piece) {
  const Stripes stripes = piece.blob->stripes();
  absl::StatusOr<std::shared_ptr<fabric::Buffer>> buffer = targets_.Allocate(piece.length);
  fabric::Slice bytes{.buffer = buffer.value_or(nullptr), .length = piece.length};
  if (buffer.ok()) {
    std::vector<Shard> inputs;
    inputs.reserve(piece.shards.size());
    for (const Piece* other : piece.shards) {
      inputs.push_back({.index = stripes.ShardOf(other->chunk),
                        .bytes = other->length == 0 ? std::span<char>() : other->bytes.bytes()});
    }
    const Shard output{.index = stripes.ShardOf(piece.chunk), .bytes = bytes.bytes()};
    ComputeShards(stripes, inputs, {&output, 1});
  }
  const std::scoped_lock lock(mutex_);
  for (Piece* other : piece.shards) other->bytes = {};
  if (!buffer.ok()) piece.failure = buffer.status();
  piece.bytes = std::move(bytes);
  Finish(piece);
}

}  // namespace millrace::blob
