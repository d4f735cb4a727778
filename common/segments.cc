#include "common/segments.h"

#include <algorithm>

#include "absl/log/check.h"
#include "proto/types.pb.h"

namespace millrace {
namespace {

// The least of a segment that gives what it has of `plain`.
Segment CutToFit(const Segment& segment, ByteRange plain) {
  if (segment.is_compressed()) return segment;
  const uint64_t begin = std::max(segment.plain.offset, plain.offset);
  const uint64_t length = std::min(segment.plain.end(), plain.end()) - begin;
  return {.plain = {begin, length},
          .stored = {segment.stored.offset + (begin - segment.plain.offset), length}};
}

}  // namespace

std::optional<SegmentTable> SegmentTable::FromProto(const proto::Segments& wire) {
  const size_t count = wire.plain_lengths_size();
  if (count == 0 || count > kMaxSegments ||
      wire.stored_lengths_size() != wire.plain_lengths_size() ||
      wire.plain_begin() > kMaxBlobSize || wire.stored_begin() > wire.plain_begin()) {
    return std::nullopt;
  }
  SegmentTable table;
  table.segments_.reserve(count);
  Segment segment{.plain = {wire.plain_begin(), 0}, .stored = {wire.stored_begin(), 0}};
  for (int i = 0; i < wire.plain_lengths_size(); ++i) {
    segment = {.plain = {segment.plain.end(), wire.plain_lengths(i)},
               .stored = {segment.stored.end(), wire.stored_lengths(i)}};
    if (segment.stored.length == 0 || segment.stored.length > segment.plain.length ||
        (segment.is_compressed() && segment.plain.length > kSegmentSize)) {
      return std::nullopt;
    }
    table.segments_.push_back(segment);
  }
  if (segment.plain.end() > kMaxBlobSize) return std::nullopt;
  return table;
}

void SegmentTable::ToProto(proto::Segments& wire) const {
  wire.Clear();
  wire.set_plain_begin(plain().offset);
  wire.set_stored_begin(stored().offset);
  for (const Segment& segment : segments_) {
    wire.add_plain_lengths(segment.plain.length);
    wire.add_stored_lengths(segment.stored.length);
  }
}

void SegmentTable::Append(uint64_t plain_length, uint64_t stored_length) {
  if (plain_length == 0) return;
  if (plain_length == stored_length && !segments_.empty() && !segments_.back().is_compressed()) {
    segments_.back().plain.length += plain_length;
    segments_.back().stored.length += stored_length;
  } else {
    segments_.push_back(
        {.plain = {plain().end(), plain_length}, .stored = {stored().end(), stored_length}});
  }
}

SegmentTable SegmentTable::TakeFront(uint64_t stored_length) {
  SegmentTable front;
  SegmentTable rest;
  for (const Segment& segment : segments_) {
    const uint64_t taken = std::min(segment.stored.length, stored_length);
    stored_length -= taken;
    if (segment.is_compressed()) {
      CHECK(taken == 0 || taken == segment.stored.length);
      (taken != 0 ? front : rest).Append(segment.plain.length, segment.stored.length);
    } else {
      front.Append(taken, taken);
      rest.Append(segment.plain.length - taken, segment.stored.length - taken);
    }
  }
  *this = std::move(rest);
  return front;
}

bool SegmentTable::Covers(ByteRange plain) const {
  const ByteRange all = this->plain();
  return plain.offset >= all.offset && plain.offset <= all.end() &&
         plain.length <= all.end() - plain.offset;
}

SegmentTable SegmentTable::Slice(ByteRange plain) const {
  SegmentTable slice;
  for (const Segment& segment : Overlapping(plain)) {
    slice.segments_.push_back(CutToFit(segment, plain));
  }
  return slice;
}

ByteRange SegmentTable::StoredFor(ByteRange plain) const {
  const std::span<const Segment> needed = Overlapping(plain);
  const uint64_t begin = CutToFit(needed.front(), plain).stored.offset;
  return {begin, CutToFit(needed.back(), plain).stored.end() - begin};
}

ByteRange SegmentTable::plain() const {
  if (segments_.empty()) return {};
  const uint64_t begin = segments_.front().plain.offset;
  return {begin, segments_.back().plain.end() - begin};
}

ByteRange SegmentTable::stored() const {
  if (segments_.empty()) return {};
  const uint64_t begin = segments_.front().stored.offset;
  return {begin, segments_.back().stored.end() - begin};
}

std::span<const Segment> SegmentTable::Overlapping(ByteRange plain) const {
  CHECK(plain.length != 0 && Covers(plain));
  const auto first = std::ranges::partition_point(
      segments_, [&](const Segment& segment) { return segment.plain.end() <= plain.offset; });
  const auto last = std::ranges::partition_point(
      segments_, [&](const Segment& segment) { return segment.plain.offset < plain.end(); });
  return {first, last};
}

}  // namespace millrace
