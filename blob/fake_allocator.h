// For tests only: blobs on the targets of a FakeFabric.
#pragma once

#include <algorithm>
#include <map>
#include <set>
#include <vector>

#include "blob/writer.h"
#include "common/testing.h"

namespace millrace::blob {

// Puts two copies on the targets that are neither suspect nor full, as metad does.
class FakeAllocator final : public Allocator {
 public:
  static constexpr size_t kChunkSize = kMinChunkSize;
  static constexpr uint32_t kTargets = 4;

  explicit FakeAllocator(Targets& targets) : targets_(targets) {}

  absl::StatusOr<Blob> Take(std::span<const TargetId> full, Patience&) override {
    const std::vector<TargetId> suspects = targets_.Suspects();
    std::vector<TargetId> usable;
    for (uint32_t id = 1; id <= kTargets; ++id) {
      if (std::ranges::count(suspects, TargetId(id)) + std::ranges::count(full, TargetId(id)) ==
          0) {
        usable.emplace_back(id);
      }
    }
    if (usable.size() < 2) return Error(suspects.empty() ? ENOSPC : EAGAIN, "too few targets");
    Blob blob{.id = BlobId(++last_id_), .chunk_size = kChunkSize, .copies = 2, .generation = 1};
    for (size_t i = 0; i < 2 * usable.size(); ++i)
      blob.targets.push_back(usable[i % usable.size()]);
    return given[blob.id] = blob;
  }

  void Abandon(BlobId blob) override { EXPECT_TRUE(abandoned.insert(blob).second); }

  std::map<BlobId, Blob> given;
  std::set<BlobId> abandoned;

 private:
  Targets& targets_;
  uint64_t last_id_ = 0;
};

}  // namespace millrace::blob
