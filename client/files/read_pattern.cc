#include "client/files/read_pattern.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "common/limits.h"

namespace millrace::client {
namespace {

constexpr uint64_t kSmallestUnit = 32 * kKiB;
constexpr uint64_t kLargestUnit = kMiB;
constexpr uint64_t kMaxDisorder = 4 * kMiB;
constexpr uint64_t kMostRecordsAhead = 256;
// A reader that goes round some sequential streams takes even steps too, but not so many.
constexpr uint64_t kShortestRun = 16;

}  // namespace

ReadPattern::Advice ReadPattern::Note(uint64_t begin, uint64_t end, uint64_t limit,
                                      uint64_t max_window) {
  const auto continues = [&](const Stream& stream) {
    const uint64_t slack = std::min(stream.covered, kMaxDisorder);
    return stream.covered != 0 && begin + slack >= stream.next && begin <= stream.next + slack;
  };
  auto* stream = std::ranges::find_if(streams_, continues);
  if (stream == streams_.end()) {
    stream = std::ranges::min_element(streams_, {}, &Stream::last_use);
    *stream = {.next = end, .covered = end - begin, .last_use = ++uses_};
    return {};
  }
  stream->last_use = ++uses_;
  if (end <= stream->next) return {};
  stream->next = end;
  stream->covered += end - begin;

  const uint64_t window = std::min(2 * stream->covered, max_window);
  const uint64_t unit = std::clamp(std::bit_floor(window / 2), kSmallestUnit, kLargestUnit);
  const Advice advice{.begin = std::max(stream->advised, end),
                      .end = window == 0 ? 0 : std::min(RoundUp(end + window, unit), limit),
                      .unit = unit};
  if (advice.begin >= advice.end) return {};
  stream->advised = advice.end;
  return advice;
}

void ReadPattern::ForgetAdvice() {
  for (Stream& stream : streams_) stream.advised = 0;
}

std::optional<StridePattern::Advice> StridePattern::Note(uint64_t begin, uint64_t end,
                                                         uint64_t limit, uint64_t max_window) {
  const uint64_t length = end - begin;
  const uint64_t step = begin - std::min(begin, std::exchange(begin_, begin));
  const bool repeats = length == length_ && step == step_ && step > length && length != 0;
  length_ = length;
  step_ = step;
  if (!repeats) {
    run_ = ahead_ = 0;
    return std::nullopt;
  }
  if (++run_ < kShortestRun) return std::nullopt;
  ahead_ -= std::min<uint64_t>(ahead_, 1);
  const uint64_t window = std::min({2 * run_, max_window / length, kMostRecordsAhead});
  const uint64_t wanted = std::min(window, (limit - std::min(limit, end)) / step);
  if (ahead_ >= wanted || ahead_ > window / 2) return Advice();
  const uint64_t had = std::exchange(ahead_, wanted);
  return Advice{.begin = begin + ((had + 1) * step), .step = step, .count = wanted - had};
}

}  // namespace millrace::client
