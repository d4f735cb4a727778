// Where the bytes of a compressed blob lie.
//
// Such a blob is a series of *segments*. One that is stored shorter than it reads is a zstd frame
// of at most kSegmentSize plain bytes, and lies within one chunk. Any other holds its bytes as they
// are, and may have any length. Extents count in plain bytes. Everything else (chunks, checksums,
// parity, grants and moves) counts in stored bytes, and so knows nothing of compression.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "common/limits.h"

namespace millrace {

namespace proto {
class Segments;
}  // namespace proto

inline constexpr uint32_t kSegmentSize = 64 * kKiB;
inline constexpr size_t kMaxSegments = 1 << 15;  // Of one blob.

struct ByteRange {
  uint64_t end() const { return offset + length; }
  bool operator==(const ByteRange&) const = default;

  uint64_t offset = 0;
  uint64_t length = 0;
};

struct Segment {
  bool is_compressed() const { return stored.length < plain.length; }
  bool operator==(const Segment&) const = default;

  ByteRange plain;
  ByteRange stored;
};

// Consecutive segments: all of a blob's, or those that an extent needs.
class SegmentTable {
 public:
  // Nothing if `wire` breaks the rules above, or is empty.
  static std::optional<SegmentTable> FromProto(const proto::Segments& wire);
  void ToProto(proto::Segments& wire) const;

  // Uncompressed neighbours are joined.
  void Append(uint64_t plain_length, uint64_t stored_length);

  // Removes the first `stored_length` bytes, which must not end in a compressed segment, and gives
  // them. What is left starts at 0 again.
  SegmentTable TakeFront(uint64_t stored_length);

  bool Covers(ByteRange plain) const;

  // These take a range that is covered and not empty. They cut uncompressed segments to fit it.
  SegmentTable Slice(ByteRange plain) const;
  ByteRange StoredFor(ByteRange plain) const;

  // Of all the segments together.
  ByteRange plain() const;
  ByteRange stored() const;
  bool saves_room() const { return stored().length < plain().length; }

  std::span<const Segment> segments() const { return segments_; }

 private:
  std::span<const Segment> Overlapping(ByteRange plain) const;

  std::vector<Segment> segments_;
};

}  // namespace millrace
