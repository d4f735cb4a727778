// Checks the namespace, and that everything agrees about which blobs are in use: extents and
// snapshots, references, blob records, and the chunks that the targets have. It changes nothing,
// and works from the raw records, so that it does not share the mistakes of the code that keeps
// them. Its memory grows with the number of inodes and references.
#pragma once

#include <compare>
#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/ids.h"

namespace millrace::metad {

class View;

struct ChunkCopy {
  TargetId target;
  BlobId blob;
  uint32_t chunk = 0;

  auto operator<=>(const ChunkCopy&) const = default;
};

// All that the targets have, with the length of each.
using Inventory = std::map<ChunkCopy, uint32_t>;

struct Audit {
  std::vector<std::string> faults;  // Records that are at odds with each other.
  std::vector<ChunkCopy> missing;   // A blob needs it, and it is absent or too short.
  std::vector<ChunkCopy> leaked;    // No blob, allocation or delete order covers it.

  uint64_t inodes = 0;
  uint64_t blobs = 0;
  uint64_t snapshots = 0;
  uint64_t chores = 0;  // Inodes, trees, holds, blobs and chunks that are yet to be freed.
};

// Without an inventory, nothing is missing or leaked. It fails if a record cannot be read.
absl::StatusOr<Audit> AuditStore(const View& view, const Inventory* inventory = nullptr);

// For the database of a metad that is not running.
absl::StatusOr<Audit> AuditDatabase(const std::filesystem::path& path, const Inventory& inventory);

}  // namespace millrace::metad
