// What it takes to put a stripe on its targets, for a writer and for a move.
#pragma once

#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "blob/blob.h"
#include "blob/targets.h"
#include "fabric/buffer.h"

namespace millrace::blob {

// The stripe's chunks of parity, of which there are none without an erasure code.
absl::StatusOr<std::vector<fabric::Slice>> ParityOf(Targets& targets, const Stripes& stripes,
                                                    std::span<const fabric::Slice> pieces);

// Makes `request` the one that stores this chunk, with its checksums.
void DescribeWrite(const Blob& blob, uint32_t chunk, std::span<const char> bytes,
                   proto::ChunkRequest& request);

}  // namespace millrace::blob
