#pragma once

#include <cstdint>

#include "common/ids.h"
#include "common/limits.h"
#include "common/trust/grant.h"

namespace millrace::cache {

inline constexpr uint32_t kMaxPartBytes = kMiB;

// Stored bytes of a blob that hit or miss together, and the leave to read them.
struct Part {
  uint32_t end() const { return offset + length; }
  uint32_t frames_begin() const { return RoundDown(offset, kFrameSize); }
  uint32_t frames_end() const { return RoundUp(end(), kFrameSize); }  // Maybe past the blob's.

  // It is not empty, and crosses no multiple of kMaxPartBytes.
  bool IsWellFormed() const {
    return blob && offset < kMaxBlobSize && length != 0 &&
           length <= kMaxPartBytes - (offset % kMaxPartBytes);
  }

  BlobId blob;
  uint32_t offset = 0;
  uint32_t length = 0;
  Grant grant = {};
};

}  // namespace millrace::cache
