// Backups of the metadata, as local files.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>

#include "client/admin/administrator.h"

namespace millrace::admin {

struct SavedBackup {
  std::filesystem::path path;
  uint64_t bytes = 0;
};

// Durable on return. A failure leaves whatever was at `destination`. If that is a directory, or
// ends in a slash, the backup is a dated file in it. An error from `progress` ends the work.
absl::StatusOr<SavedBackup> SaveBackup(Administrator& metad,
                                       const std::filesystem::path& destination,
                                       const std::function<absl::Status(uint64_t bytes)>& progress);

// `source` itself or, if it is a directory, the newest of the dated files in it.
absl::StatusOr<std::filesystem::path> FindBackup(const std::filesystem::path& source);

}  // namespace millrace::admin
