// Filling a mount's cache.
#pragma once

#include <cstdint>
#include <string_view>

#include "absl/status/statusor.h"
#include "millrace/client.h"

namespace millrace::cache {

struct Warmed {
  uint64_t files = 0;
  uint64_t bytes = 0;  // Their sizes.
};

// Reads a file or a tree under a mount, as this process's user, and has the mount's cache keep it.
// In a snapshot that includes the manifest. It succeeds only if all of it has been kept.
absl::StatusOr<Warmed> Warm(std::string_view local_path, ClientOptions options,
                            const OnProgress& progress);

}  // namespace millrace::cache
