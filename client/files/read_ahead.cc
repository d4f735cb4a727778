#include "client/files/read_ahead.h"

#include <algorithm>

#include "common/clock.h"
#include "common/limits.h"

namespace millrace::client {
namespace {

// A stream's window keeps every target of a stripe busy.
constexpr uint64_t kWindowPerTarget = 2 * kMiB;
constexpr uint64_t kSmallestMaxWindow = 8 * kMiB;
constexpr uint64_t kLargestMaxWindow = 32 * kMiB;
constexpr uint64_t kWindowWhenShort = 2 * kMiB;

}  // namespace

std::vector<ReadAhead::Part> ReadAhead::Serve(const proto::Attr& attr, const FileRange& range) {
  const absl::Time now = Clock::Real().Now();
  const std::scoped_lock lock(mutex_);
  if (std::exchange(data_version_, attr.data_version()) != attr.data_version()) {
    // A file that keeps changing must earn its read-ahead again, or each change would waste it.
    segments_.clear();
    pattern_ = {};
    strides_ = {};
  }

  std::vector<Part> parts;
  for (uint64_t at = range.offset; at < range.end(); at = parts.back().to) {
    const auto next = segments_.upper_bound(at);
    const uint64_t begin = next == segments_.end() ? range.end() : next->second.begin();
    if (at < begin) {
      const uint64_t to = std::min(begin, range.end());
      parts.push_back({.read = Start(range.map, at, to), .from = at, .to = to});
      continue;
    }
    Segment& segment = next->second;
    parts.push_back({.read = segment.read,
                     .index = segment.index,
                     .from = at,
                     .to = std::min(next->first, range.end())});
    segment.unserved -= std::min(segment.unserved, parts.back().to - at);
    segment.last_use = now;
    if (segment.unserved == 0) segments_.erase(next);
  }

  uint64_t max_window =
      std::clamp(kWindowPerTarget * path_.targets.count(), kSmallestMaxWindow, kLargestMaxWindow);
  if (path_.read_ahead.HalfSpent()) max_window = path_.read_ahead.Spent() ? 0 : kWindowWhenShort;
  const uint64_t limit = std::min(attr.size(), range.map->end);
  if (const auto records = strides_.Note(range.offset, range.end(), limit, max_window)) {
    Prefetch(range, *records, now);
  } else {
    Prefetch(range.map, pattern_.Note(range.offset, range.end(), limit, max_window), now);
  }
  return parts;
}

void ReadAhead::Prefetch(const FileRange& like, StridePattern::Advice advice, absl::Time now) {
  std::vector<FileRange> ranges;
  for (uint64_t i = 0; i < advice.count; ++i) {
    const uint64_t offset = advice.begin + (i * advice.step);
    const auto next = segments_.upper_bound(offset);
    if (next != segments_.end() && next->second.begin() < offset + like.length) continue;
    ranges.push_back({.map = like.map, .offset = offset, .length = like.length});
  }
  if (ranges.empty()) return;
  const size_t count = ranges.size();
  const uint64_t in_frames = RoundUp(like.length, kFrameSize) + kFrameSize;
  const auto read =
      std::make_shared<const RangeRead>(path_.targets, std::move(ranges), 0, path_.cache);
  for (size_t index = 0; index < count; ++index) {
    segments_[read->range(index).end()] = {
        .read = read,
        .index = index,
        .unserved = like.length,
        .last_use = now,
        .charge = {path_.read_ahead, in_frames + read->range(index).EncodedBytes()}};
  }
}

void ReadAhead::Prefetch(const ExtentMapPtr& map, ReadPattern::Advice advice, absl::Time now) {
  for (uint64_t at = advice.begin; at < advice.end && !path_.read_ahead.Spent();) {
    uint64_t to = std::min(RoundDown(at, advice.unit) + advice.unit, advice.end);
    if (const auto next = segments_.upper_bound(at); next != segments_.end()) {
      const uint64_t begin = next->second.begin();
      if (begin <= at) {  // Another stream has been here.
        at = next->first;
        continue;
      }
      to = std::min(to, begin);
    }
    segments_[to] = {.read = Start(map, at, to),
                     .unserved = to - at,
                     .last_use = now,
                     .charge = {path_.read_ahead, to - at}};
    at = to;
  }
}

std::shared_ptr<const RangeRead> ReadAhead::Start(const ExtentMapPtr& map, uint64_t from,
                                                  uint64_t to) const {
  return std::make_shared<RangeRead>(
      path_.targets, std::vector<FileRange>{{.map = map, .offset = from, .length = to - from}}, 0,
      path_.cache);
}

void ReadAhead::DropOlderThan(absl::Time time) {
  const std::scoped_lock lock(mutex_);
  if (std::erase_if(segments_, [&](const auto& entry) { return entry.second.last_use < time; })) {
    pattern_.ForgetAdvice();
    strides_ = {};
  }
}

}  // namespace millrace::client
