#include "common/text.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/error.h"
#include "utf8_validity.h"

namespace millrace {

absl::StatusOr<uint64_t> ParseSize(std::string_view text) {
  const auto invalid = [&](std::string_view why) {
    return Error(EINVAL, absl::StrCat(Quote(text), " ", why));
  };
  constexpr std::string_view kNotASize =
      "is not a size: write a whole number and perhaps a unit, such as 4096, 512M, 10GiB or 10GB";
  const size_t digits = std::min(text.find_first_not_of("0123456789"), text.size());
  if (digits == 0) return invalid(kNotASize);
  uint64_t size = 0;
  if (!absl::SimpleAtoi(text.substr(0, digits), &size)) return invalid("is too large");

  const std::string unit = absl::AsciiStrToLower(text.substr(digits));
  if (unit.empty()) return size;
  const size_t prefix = std::string_view("kmgtpe").find(unit[0]);
  const std::string_view suffix = std::string_view(unit).substr(1);
  if (prefix == std::string_view::npos || !(suffix.empty() || suffix == "ib" || suffix == "b")) {
    return invalid(kNotASize);
  }
  const uint64_t base = suffix == "b" ? 1000 : 1024;
  for (size_t power = 0; power <= prefix; ++power) {
    if (__builtin_mul_overflow(size, base, &size)) return invalid("is too large");
  }
  return size;
}

absl::StatusOr<absl::Duration> ParseDuration(std::string_view text) {
  constexpr std::string_view kUnits = "smhd";
  constexpr std::array kSeconds = {1, 60, 3600, 86400};
  std::string_view number = text;
  const size_t unit = text.empty() ? std::string_view::npos : kUnits.find(text.back());
  if (unit != std::string_view::npos) number.remove_suffix(1);
  double count = 0;
  if (!absl::SimpleAtod(number, &count) || std::isnan(count) || count < 0 || count > 1e8) {
    return Error(EINVAL, Quote(text) + " is not a time: write it like 90s, 10m, 2h or 1d");
  }
  return absl::Seconds(count * (unit == std::string_view::npos ? 1 : kSeconds[unit]));
}

std::string FormatDuration(absl::Duration duration) {
  const double seconds = absl::ToDoubleSeconds(duration);
  if (seconds < 100) return absl::StrFormat("%.0f s", seconds);
  if (seconds < 100 * 60) return absl::StrFormat("%.0f min", seconds / 60);
  if (seconds < 48 * 3600) return absl::StrFormat("%.1f h", seconds / 3600);
  return absl::StrFormat("%.0f days", seconds / 86400);
}

std::string FormatSize(uint64_t bytes) {
  constexpr std::array kUnits = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  auto amount = static_cast<double>(bytes);
  size_t unit = 0;
  for (; amount >= 1024; ++unit) amount /= 1024;
  return absl::StrFormat("%.*f %s", amount == std::floor(amount) ? 0 : 1, amount, kUnits[unit]);
}

std::string Quote(std::string_view bytes) {
  // U+0080 to U+009F are valid, but terminals take them for commands.
  const auto is_c1_control = [](char first, char second) {
    return first == '\xc2' && static_cast<unsigned char>(second) < 0xa0;
  };
  const bool printable = utf8_range::IsStructurallyValid(bytes) &&
                         std::ranges::adjacent_find(bytes, is_c1_control) == bytes.end();
  return absl::StrCat("\"", printable ? absl::Utf8SafeCEscape(bytes) : absl::CEscape(bytes), "\"");
}

}  // namespace millrace
