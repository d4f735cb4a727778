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
  if (wire.plain_lengths().empty() || wire.stored_lengths_size() != wire.plain_lengths_size() ||
      wire.plain_begin() > kMaxBlobSize || wire.stored_begin() > wire.plain_begin()) {
    return std::nullopt;
  }
  SegmentTable table;
  table.begin_ = {static_cast<uint32_t>(wire.plain_begin()),
                  static_cast<uint32_t>(wire.stored_begin())};
  for (int i = 0; i < wire.plain_lengths_size(); ++i) {
    const uint32_t plain = wire.plain_lengths(i);
    const uint32_t stored = wire.stored_lengths(i);
    if (stored == 0 || stored > plain || plain > kMaxBlobSize - table.plain().end() ||
        (stored < plain && (plain < kMinSegmentSize || plain > kMaxSegmentSize))) {
      return std::nullopt;
    }
    table.Append(plain, stored);
  }
  return table;
}

void SegmentTable::ToProto(proto::Segments& wire) const {
  wire.Clear();
  wire.set_plain_begin(begin_.plain);
  wire.set_stored_begin(begin_.stored);
  for (size_t i = 0; i < size(); ++i) {
    wire.add_plain_lengths((*this)[i].plain.length);
    wire.add_stored_lengths((*this)[i].stored.length);
  }
}

void SegmentTable::Append(uint64_t plain_length, uint64_t stored_length) {
  if (plain_length == 0) return;
  const Mark end{static_cast<uint32_t>(plain().end() + plain_length),
                 static_cast<uint32_t>(stored().end() + stored_length)};
  if (plain_length == stored_length && !ends_.empty() && !(*this)[size() - 1].is_compressed()) {
    ends_.pop_back();
  }
  ends_.push_back(end);
}

bool SegmentTable::Extend(const SegmentTable& next) {
  if (ends_.empty()) begin_ = next.begin_;
  for (size_t i = 0; i < next.size(); ++i) {
    const Segment segment = next[i];
    if (i == 0 && !ends_.empty() && segment == (*this)[size() - 1]) continue;
    if (segment.plain.offset != plain().end() || segment.stored.offset != stored().end()) {
      return false;
    }
    Append(segment.plain.length, segment.stored.length);
  }
  return true;
}

SegmentTable SegmentTable::TakeFront(uint64_t stored_length) {
  SegmentTable front;
  SegmentTable rest;
  for (size_t i = 0; i < size(); ++i) {
    const Segment segment = (*this)[i];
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
  const auto [first, end] = Overlapping(plain);
  const Segment head = CutToFit((*this)[first], plain);
  const Segment tail = CutToFit((*this)[end - 1], plain);
  SegmentTable slice;
  slice.begin_ = {static_cast<uint32_t>(head.plain.offset),
                  static_cast<uint32_t>(head.stored.offset)};
  slice.ends_.assign(ends_.data() + first, ends_.data() + end);
  slice.ends_.back() = {static_cast<uint32_t>(tail.plain.end()),
                        static_cast<uint32_t>(tail.stored.end())};
  return slice;
}

ByteRange SegmentTable::StoredFor(ByteRange plain) const {
  const auto [first, end] = Overlapping(plain);
  const uint64_t begin = CutToFit((*this)[first], plain).stored.offset;
  return {begin, CutToFit((*this)[end - 1], plain).stored.end() - begin};
}

Segment SegmentTable::Between(size_t first, size_t end) const {
  const Mark from = first == 0 ? begin_ : ends_[first - 1];
  const Mark to = end == 0 ? begin_ : ends_[end - 1];
  return {.plain = {from.plain, to.plain - from.plain},
          .stored = {from.stored, to.stored - from.stored}};
}

std::pair<size_t, size_t> SegmentTable::Overlapping(ByteRange plain) const {
  CHECK(plain.length != 0 && Covers(plain));
  const auto first = std::ranges::upper_bound(ends_, plain.offset, {}, &Mark::plain);
  const auto last = std::ranges::lower_bound(ends_, plain.end(), {}, &Mark::plain);
  return {first - ends_.begin(), last + 1 - ends_.begin()};
}

}  // namespace millrace
