#include "client/cache/policy.h"

#include <algorithm>

namespace millrace::cache {
namespace {

constexpr uint64_t kSamplesPerVolume = 16;
constexpr size_t kHistorySize = 1 << 17;  // The samples of 32 full caches.
constexpr Stamp kDay = Stamp{86'400} * 1'000'000'000;

// SplitMix64's finaliser. Unlike absl's hashes, it is the same in every process.
uint64_t Scramble(uint64_t value) {
  value = (value ^ (value >> 30)) * 0xbf58476d1ce4e5b9;
  value = (value ^ (value >> 27)) * 0x94d049bb133111eb;
  return value ^ (value >> 31);
}

}  // namespace

Policy::Policy(uint64_t volume_bytes)
    : period_(std::max<uint64_t>(volume_bytes / kFrameSize / kSamplesPerVolume, 1)),
      history_(kHistorySize) {}

bool Policy::NoteHit(Use& use, uint64_t bytes, uint64_t volume_bytes, Stamp now) {
  use.bytes_since += bytes;
  if (use.bytes_since < volume_bytes / 4) return false;
  use = {.last = now};
  return true;
}

Stamp Policy::NoteMiss(const Part& part, Stamp now) {
  Stamp horizon = now - kDay;
  const uint64_t blob = Scramble(part.blob.value());
  const uint64_t phase = blob % period_;
  const uint64_t end = (part.frames_end() / kFrameSize) + phase;
  for (uint64_t at = RoundUp((part.offset / kFrameSize) + phase, period_); at < end;
       at += period_) {
    const uint64_t frame = Scramble(blob + at);
    Misses& misses = history_[frame % history_.size()];
    if (misses.frame != frame) misses = {.frame = frame};
    horizon = std::max(horizon, misses.before_last);
    misses.before_last = misses.last;
    misses.last = now;
  }
  return horizon;
}

}  // namespace millrace::cache
