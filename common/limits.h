// The sizes that more than one part must agree on.
#pragma once

#include <cstddef>
#include <cstdint>

namespace millrace {

inline constexpr uint64_t kKiB = 1024;
inline constexpr uint64_t kMiB = 1024 * kKiB;
inline constexpr uint64_t kGiB = 1024 * kMiB;

// The wire protocols that this build speaks. A client of protocol 1 would take compressed bytes for
// a file's own.
inline constexpr uint32_t kMinProtocol = 2;
inline constexpr uint32_t kMaxProtocol = 2;

// Blobs.
inline constexpr uint32_t kFrameSize = 4 * kKiB;
inline constexpr uint32_t kMinChunkSize = 64 * kKiB;
inline constexpr uint32_t kDefaultChunkSize = 1 * kMiB;
inline constexpr uint32_t kMaxChunkSize = 4 * kMiB;
inline constexpr uint64_t kMaxBlobSize = 256 * kMiB;
inline constexpr uint32_t kMaxCopies = 8;
inline constexpr uint32_t kMaxStripeWidth = 64;
inline constexpr uint32_t kMinDataShards = 2;
inline constexpr uint32_t kMaxDataShards = 24;
inline constexpr uint32_t kChunkNumbers = 1 << 27;  // Every chunk's number is below this.

// One request to a target. Each range counts as whole frames.
inline constexpr size_t kMaxRequestRanges = 512;
inline constexpr size_t kMaxRequestBytes = 4 * kMiB;

// Files.
inline constexpr uint64_t kMaxFileSize = INT64_MAX;
inline constexpr size_t kMaxNameLength = 255;
inline constexpr size_t kMaxPathLength = 4095;
inline constexpr size_t kMaxInlineExtent = 4 * kKiB;
inline constexpr size_t kMaxXattrValue = 64 * kKiB;

// A client's stream to metad.
inline constexpr size_t kMaxCommitExtents = 4096;
inline constexpr size_t kMaxCallsInFlight = 1024;
inline constexpr size_t kMaxOpenFiles = 1 << 20;
inline constexpr size_t kMaxMessageBytes = 16 * kMiB;

constexpr uint64_t DivideRoundingUp(uint64_t value, uint64_t unit) {
  return (value / unit) + (value % unit != 0 ? 1 : 0);
}
constexpr uint64_t RoundDown(uint64_t value, uint64_t unit) { return value - (value % unit); }
constexpr uint64_t RoundUp(uint64_t value, uint64_t unit) {
  return DivideRoundingUp(value, unit) * unit;
}

}  // namespace millrace
