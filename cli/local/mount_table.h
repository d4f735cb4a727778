// What is mounted where. Nothing here calls into a mounted file system, which may be dead or stuck.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace millrace::cli {

inline constexpr std::string_view kMountType = "fuse.millrace";

// The name that the kernel's table of mounts uses for a directory.
absl::StatusOr<std::filesystem::path> ResolveMountpoint(const std::filesystem::path& path);

// The type of the topmost mount at exactly `mountpoint`, according to the text of a mountinfo file.
std::optional<std::string> MountTypeIn(std::string_view mountinfo, std::string_view mountpoint);

// The mountpoints of this process that have this type.
std::vector<std::string> MountpointsOfType(std::string_view type);

// MountTypeIn, for this process's mounts.
std::optional<std::string> MountTypeAt(const std::filesystem::path& mountpoint);

}  // namespace millrace::cli
