// Checks a cluster while it is in use: metad's records against each other, and then against what
// the targets and the tiers hold.
//
// Blobs move and are released meanwhile. So a copy counts against a blob only if it has failed
// twice, and the blob's record was the same before and after.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "client/admin/administrator.h"
#include "client/admin/work.h"

namespace millrace::admin {

struct FsckOptions {
  bool data = false;  // Verify every frame, and not only the last of each chunk or offloaded blob.
  bool repair = false;  // Nothing changes without it.
  std::function<void(uint64_t blobs_checked, uint64_t blobs)> on_check;  // Optional.
  OnWork on_repair;                                                      // Optional.
};

// What one pass has seen.
struct Findings {
  bool is_clean() const { return audit.fault_count() == 0 && missing_chunks + bad_chunks == 0; }

  proto::Audit audit;
  uint64_t chunks = 0;  // Each copy counts, in these three.
  uint64_t missing_chunks = 0;
  uint64_t bad_chunks = 0;
  std::vector<uint64_t> lost_blobs;  // Some of their bytes cannot be read.
  std::vector<uint64_t> degraded_blobs;
  std::vector<std::string> silent_targets;
  uint64_t offloaded_blobs = 0;
  std::map<uint64_t, std::string> tier_failures;  // One for each tier of which something is lost.
};

struct FsckReport {
  Findings findings;  // With `repair`, what is left afterwards.

  std::map<std::string, bool> files;  // The paths that use those blobs, and whether any is lost.
  bool has_more_files = false;

  // What `repair` did.
  uint64_t reported_chunks = 0;
  uint64_t relocated_blobs = 0;
  bool accepted_restore = false;
  std::string stuck_because;
  std::vector<std::string> warnings;
};

absl::StatusOr<FsckReport> Fsck(Administrator& metad, const FsckOptions& options);

}  // namespace millrace::admin
