// Compressing one segment, and reading a range out of several: see common/segments.h.
#pragma once

#include <span>

#include "absl/status/status.h"
#include "common/segments.h"

namespace millrace::blob {

// Whether a sample of the bytes is as even as noise. It is a guess: noise that repeats does shrink.
bool LooksRandom(std::span<const char> plain);

// The zstd frame, or nothing unless it saves a sixteenth. It lasts until this thread's next call.
std::span<const char> CompressSegment(std::span<const char> plain);

// Writes the bytes of `wanted` to `out`. `slice` is the table's Slice for that range, and `stored`
// holds its stored bytes, in pieces. EIO if they are not what the slice says.
absl::Status DecodeSegments(const SegmentTable& slice, ByteRange wanted,
                            std::span<const std::span<const char>> stored, char* out);

}  // namespace millrace::blob
