// Looking for lost blobs in the tiers.
//
// A restored backup knows nothing of what was offloaded after it was made, and the chunks that it
// remembers are gone. Each object begins with an index, so the objects themselves can tell.
#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/admin/administrator.h"
#include "client/admin/chunk_probe.h"

namespace millrace::admin {

// Tells metad of each object that holds some of the blobs, and gives how many it has taken over.
// What cannot be searched is noted in `warnings`.
absl::StatusOr<uint64_t> SearchTiers(Administrator& metad, ChunkProbe& probe,
                                     std::set<uint64_t> lost, std::vector<std::string>& warnings);

}  // namespace millrace::admin
