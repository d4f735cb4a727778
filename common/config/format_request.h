// How `join` has a daemon format a directory: it leaves a file there, which formatting removes.
// The request lies on the drive itself, so a drive that has failed to mount is never formatted.
#pragma once

#include <filesystem>
#include <string_view>

namespace millrace {

// For metad it may hold the root directory's layout, as `copies` or `erasure`, or `standby`.
inline constexpr std::string_view kFormatRequest = "format-me.toml";

inline bool HasFormatRequest(const std::filesystem::path& directory) {
  std::error_code ignored;
  return std::filesystem::exists(directory / kFormatRequest, ignored);
}

}  // namespace millrace
