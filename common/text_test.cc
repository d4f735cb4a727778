#include "common/text.h"

#include <string>
#include <vector>

#include "common/limits.h"
#include "common/testing.h"

namespace millrace {
namespace {

using namespace std::string_view_literals;

TEST(Sizes, ParseAsInCoreutils) {
  const std::vector<std::pair<std::string, uint64_t>> cases = {
      {"0", 0},
      {"4096", 4096},
      {"1k", kKiB},
      {"10G", 10 * kGiB},
      {"10gib", 10 * kGiB},
      {"10GB", 10'000'000'000},
      {"512M", 512 * kMiB},
      {"15E", 15 * kGiB * kGiB},
      {"18446744073709551615", UINT64_MAX}};
  for (const auto& [text, size] : cases) EXPECT_EQ(ParseSize(text).value_or(1), size) << text;
}

TEST(Sizes, RefuseWhatIsNoSizeOrOverflows) {
  for (const char* text : {"", "G", "-1", "+1", "1.5G", " 1", "1 G", "1Gi", "1X", "1GiBs"}) {
    EXPECT_THAT(ParseSize(text), FailsSaying(EINVAL, "is not a size")) << text;
  }
  for (const char* text : {"16E", "18446744073709551616", "99999999999T"}) {
    EXPECT_THAT(ParseSize(text), FailsSaying(EINVAL, "too large")) << text;
  }
}

TEST(Durations, ParseWithAUnitOrAsSeconds) {
  const std::vector<std::pair<std::string, int>> cases = {
      {"0", 0}, {"45", 45}, {"90s", 90}, {"10m", 600}, {"1.5h", 5400}, {"2d", 172'800}};
  for (const auto& [text, seconds] : cases) {
    EXPECT_EQ(ParseDuration(text).value_or(absl::InfiniteDuration()), absl::Seconds(seconds))
        << text;
  }
  for (const char* text : {"", "s", "-1s", "1w", "5ms", "1h30m", "nan", "inf", "1e30d"}) {
    EXPECT_THAT(ParseDuration(text), FailsSaying(EINVAL, "is not a time")) << text;
  }
}

TEST(Durations, FormatRoughly) {
  EXPECT_EQ(millrace::FormatDuration(absl::Seconds(45)), "45 s");
  EXPECT_EQ(millrace::FormatDuration(absl::Minutes(12)), "12 min");
  EXPECT_EQ(millrace::FormatDuration(absl::Minutes(210)), "3.5 h");
  EXPECT_EQ(millrace::FormatDuration(absl::Hours(72)), "3 days");
}

TEST(Sizes, FormatInBinaryUnits) {
  EXPECT_EQ(FormatSize(0), "0 B");
  EXPECT_EQ(FormatSize(1023), "1023 B");
  EXPECT_EQ(FormatSize(kMiB), "1 MiB");
  EXPECT_EQ(FormatSize(3 * kGiB / 2), "1.5 GiB");
  EXPECT_EQ(FormatSize(UINT64_MAX), "16 EiB");
}

TEST(Quote, KeepsTextAndEscapesWhatATerminalWouldObey) {
  EXPECT_EQ(Quote("données 数据"), "\"données 数据\"");
  EXPECT_EQ(Quote("a\"b\\c\n"), R"("a\"b\\c\n")");
  EXPECT_EQ(Quote("\x1b[2J\0\x7f"sv), R"("\033[2J\000\177")");
  EXPECT_EQ(Quote("\xff\xfe"), R"("\377\376")");
  EXPECT_EQ(Quote("\xc2\x9b"), R"("\302\233")");
}

}  // namespace
}  // namespace millrace
