// What makes a layout valid, and how a blob's record follows from one.
#pragma once

#include <cstdint>
#include <span>

#include "absl/status/status.h"
#include "proto/types.pb.h"

namespace millrace::metad {

absl::Status CheckLayout(const proto::Layout& layout);

// The error, with `code`, for a layout that the cluster has too few targets for. Otherwise success.
absl::Status CheckEnoughTargets(const proto::Layout& layout, size_t targets, int code);

// A blob of this layout, with no id, size or targets yet.
proto::BlobRecord EmptyBlob(const proto::Layout& layout);

// Gives a blob its size. One that turns out to be a single chunk has copies instead of parity, and
// columns of copies that no chunk reaches are dropped.
void FitToSize(proto::BlobRecord& blob, uint64_t size);

}  // namespace millrace::metad
