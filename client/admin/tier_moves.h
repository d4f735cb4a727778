// Having blobs offloaded or recalled, and waiting for that.
#pragma once

#include <cstdint>
#include <functional>
#include <span>

#include "absl/status/statusor.h"
#include "client/admin/administrator.h"

namespace millrace::admin {

// Orders the blobs to a tier, or with 0 back to the targets, and returns once none is on its way.
// `progress` hears how many have arrived. It gives kWorkIsStuck if something keeps failing and
// nothing has arrived for several seconds. metad then goes on trying. The result is the number of
// blobs that a later order or a policy has sent elsewhere.
absl::StatusOr<uint64_t> MoveToTier(Administrator& metad, std::span<const uint64_t> blobs,
                                    uint64_t tier, const std::function<void(uint64_t)>& progress);

}  // namespace millrace::admin
