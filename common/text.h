// Sizes and names, as people read and type them.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace millrace {

// Reads sizes as GNU coreutils does, in either case: 10G and 10GiB are binary, 10GB is decimal.
absl::StatusOr<uint64_t> ParseSize(std::string_view text);

// Reads "90s", "10m", "1.5h" or "2d". A bare number is seconds.
absl::StatusOr<absl::Duration> ParseDuration(std::string_view text);

// Roughly: "45 s", "12 min", "3.5 h", "2 days".
std::string FormatDuration(absl::Duration duration);

// "512 B", "1 MiB", "1.5 GiB".
std::string FormatSize(uint64_t bytes);

// Makes any bytes safe for a log line or a terminal: quotes them, and escapes control characters
// and whatever is not UTF-8.
std::string Quote(std::string_view bytes);

}  // namespace millrace
