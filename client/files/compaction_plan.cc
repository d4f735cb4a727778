#include "client/files/compaction_plan.h"

namespace millrace::client {

std::vector<Rewrite> PlanCompaction(const ExtentMap& map,
                                    const absl::flat_hash_map<BlobId, uint64_t>& live_bytes) {
  const auto holds_space = [&](const Extent& extent) {
    if (extent.blob == nullptr) return false;
    const auto live = live_bytes.find(extent.blob->id);
    return live != live_bytes.end() && 2 * live->second < extent.blob->plain_size;
  };

  std::vector<Rewrite> plan;
  Rewrite run;
  size_t fragments = 0;
  bool wasteful = false;
  const auto end_run = [&] {
    if (wasteful || fragments >= kTooManyFragments) plan.push_back(run);
    fragments = 0;
    wasteful = false;
  };
  for (const Extent& extent : map.extents) {
    const bool wastes = holds_space(extent);
    const bool is_offloaded = extent.blob != nullptr && extent.blob->tier.has_value();
    const bool candidate = !is_offloaded && (wastes || extent.length < kSmallExtent);
    if (!candidate || extent.offset != run.offset + run.length) end_run();
    if (!candidate) continue;
    if (fragments++ == 0) run = {.offset = extent.offset};
    run.length += extent.length;
    wasteful |= wastes;
  }
  end_run();
  return plan;
}

}  // namespace millrace::client
