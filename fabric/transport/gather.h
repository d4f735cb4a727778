// Turns a list of transfers into as few RMA operations as a provider allows.
#pragma once

#include <cstddef>
#include <span>

#include "absl/container/inlined_vector.h"
#include "fabric/buffer.h"
#include "fabric/server.h"

namespace millrace::fabric {

inline constexpr size_t kMaxPieces = 4;  // No provider takes more in one operation.

struct GatherLimits {
  size_t local_pieces = 1;
  size_t remote_pieces = 1;
};

// One operation. Its two sides are equally long, but need not be cut at the same places.
struct Batch {
  struct Range {
    size_t offset = 0;
    size_t length = 0;
  };

  absl::InlinedVector<Slice, kMaxPieces> local;
  absl::InlinedVector<Range, kMaxPieces> remote;
  size_t bytes = 0;
};

// Takes as many transfers from the front of `transfers` as fit one operation. None may be empty.
Batch Gather(std::span<const Exchange::Transfer>& transfers, GatherLimits limits);

}  // namespace millrace::fabric
