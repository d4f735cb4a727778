// Where the bytes of a compressed blob lie.
//
// Such a blob is a series of *segments*. One that is stored shorter than it reads is a zstd frame,
// and lies within one chunk. Any other holds its bytes as they are, and may have any length.
// Extents count in plain bytes. Everything else (chunks, checksums, parity, grants and moves)
// counts in stored bytes, and so knows nothing of compression.
#pragma once

#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "common/limits.h"

namespace millrace {

namespace proto {
class Segments;
}  // namespace proto

// The plain bytes of a compressed segment. The lower limit bounds the size of a table.
inline constexpr uint32_t kMinSegmentSize = kFrameSize;
inline constexpr uint32_t kMaxSegmentSize = 64 * kKiB;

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

  // Appends the slice that follows this one, with which it may share a segment. False if `next`
  // does not follow.
  bool Extend(const SegmentTable& next);

  // Removes the first `stored_length` bytes, which must not end in a compressed segment, and gives
  // them. What is left starts at 0 again.
  SegmentTable TakeFront(uint64_t stored_length);

  bool Covers(ByteRange plain) const;

  // These take a range that is covered and not empty. They cut uncompressed segments to fit it.
  SegmentTable Slice(ByteRange plain) const;
  ByteRange StoredFor(ByteRange plain) const;

  // Of all the segments together.
  ByteRange plain() const { return Between(0, size()).plain; }
  ByteRange stored() const { return Between(0, size()).stored; }
  bool saves_room() const { return Between(0, size()).is_compressed(); }

  size_t size() const { return ends_.size(); }
  Segment operator[](size_t index) const { return Between(index, index + 1); }
  size_t MemoryUsed() const { return sizeof *this + (ends_.size() * sizeof(Mark)); }

  bool operator==(const SegmentTable&) const = default;

 private:
  // A place in the blob where two segments meet.
  struct Mark {
    bool operator==(const Mark&) const = default;

    uint32_t plain = 0;
    uint32_t stored = 0;
  };
  static_assert(kMaxBlobSize <= UINT32_MAX);

  Segment Between(size_t first, size_t end) const;
  // The first of the segments that hold the range, and one past the last.
  std::pair<size_t, size_t> Overlapping(ByteRange plain) const;

  Mark begin_;
  std::vector<Mark> ends_;
};

// The size that a proto::BlobRecord has to its extents.
template <typename Record>
uint64_t PlainSize(const Record& blob) {
  return blob.plain_size() != 0 ? blob.plain_size() : blob.size();
}

}  // namespace millrace
