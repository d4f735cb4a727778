// The log of a long-running process: one line for each message, as text or as JSON.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "common/limits.h"

namespace millrace {

enum class LogFormat : uint8_t { kText, kJson };

absl::StatusOr<LogFormat> ParseLogFormat(std::string_view text);
absl::StatusOr<uint64_t> ParseLogSize(std::string_view text);

struct LogOptions {
  static constexpr uint64_t kMinFileBytes = kKiB;
  static constexpr int kOldFiles = 4;

  LogFormat format = LogFormat::kText;
  // It becomes standard output and error, so that it gets whatever libraries print too. Once it has
  // `file_bytes` it becomes FILE.1, that FILE.2, and so on.
  std::filesystem::path file;
  uint64_t file_bytes = 16 * kMiB;
};

// Sends spdlog's default logger, abseil's log and Warn through a FloodGate to standard error.
// Call it once, with the stop signals held back, since it starts a thread.
absl::Status StartLog(const std::string& name, const LogOptions& options);

}  // namespace millrace
