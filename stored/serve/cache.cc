#include "stored/serve/cache.h"

#include <algorithm>

#include "absl/hash/hash.h"
#include "common/limits.h"

namespace millrace::stored {

CachePart::CachePart(uint64_t capacity_bytes)
    : capacity_bytes_(capacity_bytes),
      misses_(std::clamp<uint64_t>(capacity_bytes / kBlockSize, 1024, 1 << 18)) {}

CachePart::Lookup CachePart::Find(const Location& location) {
  if (location.size > capacity_bytes_) return {};
  const std::scoped_lock lock(mutex_);
  if (auto place = places_.upper_bound(
          {.container = location.container, .offset = location.offset, .size = UINT64_MAX});
      place != places_.begin()) {
    const auto& [held, entry] = *--place;
    if (held.container == location.container && held.end() >= location.end()) {
      recent_.splice(recent_.begin(), recent_, entry);
      return {.slice = {.buffer = entry->buffer,
                        .offset = location.offset - held.offset,
                        .length = location.size}};
    }
  }
  const uint64_t hash = absl::HashOf(location.container, location.offset, location.size);
  Miss& miss = misses_[hash % misses_.size()];
  missed_bytes_ += location.size;
  const bool wanted = miss.hash == hash && missed_bytes_ - miss.when <= capacity_bytes_;
  miss = {.hash = hash, .when = missed_bytes_};
  return {.wanted = wanted};
}

void CachePart::Insert(const Location& location, std::shared_ptr<fabric::Buffer> buffer) {
  const std::scoped_lock lock(mutex_);
  if (places_.contains(location)) return;
  size_bytes_ += buffer->size();
  recent_.push_front({.location = location, .buffer = std::move(buffer)});
  places_[location] = recent_.begin();
  for (; size_bytes_ > capacity_bytes_; recent_.pop_back()) {
    size_bytes_ -= recent_.back().buffer->size();
    places_.erase(recent_.back().location);
  }
}

uint64_t CachePart::size_bytes() const {
  const std::scoped_lock lock(mutex_);
  return size_bytes_;
}

Cache::Cache(uint64_t capacity_bytes) {
  constexpr uint64_t kSmallestPart = 8 * kMiB;
  const uint64_t parts = std::clamp<uint64_t>(capacity_bytes / kSmallestPart, 1, 64);
  while (parts_.size() < parts) parts_.emplace_back(capacity_bytes / parts);
}

CachePart& Cache::PartFor(const ChunkKey& key) {
  return parts_[absl::HashOf(key.blob, key.chunk) % parts_.size()];
}

uint64_t Cache::size_bytes() const {
  uint64_t total = 0;
  for (const CachePart& part : parts_) total += part.size_bytes();
  return total;
}

}  // namespace millrace::stored
