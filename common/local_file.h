// Small files on the local file system.
#pragma once

#include <sys/types.h>

#include <filesystem>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace millrace {

// EFBIG beyond 1 MiB.
absl::StatusOr<std::string> ReadSmallFile(const std::filesystem::path& path);

// Durable on return. A crash leaves the old contents or the new.
absl::Status ReplaceFile(const std::filesystem::path& path, std::string_view contents,
                         mode_t mode = 0644);

// Makes the names in a directory durable.
absl::Status SyncDirectory(const std::filesystem::path& path);

}  // namespace millrace
