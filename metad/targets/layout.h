// What makes a layout valid, and how a blob's record follows from one.
#pragma once

#include <cstdint>

#include "absl/status/status.h"
#include "proto/types.pb.h"

namespace millrace::metad {

// A stripe width of 0 means a column for each target, up to so many.
inline constexpr uint32_t kWidestDefaultStripe = 8;

absl::Status CheckLayout(const proto::Layout& layout);

// The error, with `code`, for a layout that the cluster has too few targets for. Otherwise success.
absl::Status CheckEnoughTargets(const proto::Layout& layout, size_t targets, int code);

// A blob of this layout, with no id, size or targets yet.
proto::BlobRecord EmptyBlob(const proto::Layout& layout);

// Gives a blob its size. One that turns out to be a single chunk has copies instead of parity, and
// columns of copies that no chunk reaches are dropped.
void FitToSize(proto::BlobRecord& blob, uint64_t size);

// The blob as the layout would have it, with 0 for each target. It has `default_width` columns if
// the layout leaves that open.
proto::BlobRecord Reshaped(const proto::BlobRecord& blob, const proto::Layout& layout,
                           uint32_t default_width);

// Whether the blob is stored as `layout` would store it.
bool Conforms(const proto::BlobRecord& blob, const proto::Layout& layout);

}  // namespace millrace::metad
