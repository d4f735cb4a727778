// Leave to read some frames of one blob: see signer.h.
#pragma once

#include <cstdint>

#include "common/limits.h"

namespace millrace {

struct Grant {
  // Without its tag, the grant for the frames around a range of a blob.
  static Grant Around(uint64_t offset, uint64_t length) {
    return {.begin = static_cast<uint32_t>(offset / kFrameSize),
            .end = static_cast<uint32_t>(DivideRoundingUp(offset + length, kFrameSize))};
  }
  static Grant Whole() { return {.end = UINT32_MAX}; }

  // To and from a proto::Grant. As templates they keep protobuf out of this header.
  template <typename Proto>
  static Grant FromProto(const Proto& grant) {
    return {.begin = grant.begin(), .end = grant.end(), .tag = grant.tag()};
  }
  template <typename Proto>
  void ToProto(Proto* grant) const {
    grant->set_begin(begin);
    grant->set_end(end);
    grant->set_tag(tag);
  }

  bool Covers(uint64_t offset, uint64_t length) const {
    const uint64_t limit = uint64_t{end} * kFrameSize;
    return offset >= uint64_t{begin} * kFrameSize && offset <= limit && length <= limit - offset;
  }
  explicit operator bool() const { return end != 0; }  // A cluster without a key gives none.
  bool operator==(const Grant&) const = default;

  uint32_t begin = 0;
  uint32_t end = 0;
  uint64_t tag = 0;
};

}  // namespace millrace
