#include "common/toml_file.h"

#include <string>
#include <vector>

#include "common/testing.h"
#include "common/text.h"

namespace millrace {
namespace {

TEST(TomlFile, RoundTripsEveryType) {
  const std::vector<std::string> list = {"a\"b", "é\n"};
  TomlFile file;
  file.Set("text", std::string("back\\slash"));
  file.Set("number", INT64_MIN);
  file.Set("flag", true);
  file.Set("list", list);
  ASSERT_OK_AND_ASSIGN(file, TomlFile::Parse(file.ToString(), "origin"));
  EXPECT_EQ(*file.Get<std::string>("text"), "back\\slash");
  EXPECT_EQ(*file.Get<int64_t>("number"), INT64_MIN);
  EXPECT_TRUE(*file.Get<bool>("flag"));
  EXPECT_EQ(*file.Get<std::vector<std::string>>("list"), list);
}

TEST(TomlFile, LettersBeyondAsciiNeedQuotes) {
  for (const std::string letter : {"é", "ж", "あ"}) {
    EXPECT_THAT(TomlFile::Parse("k" + letter + " = 1", "f"), FailsSaying(EINVAL, "line 1"));
    EXPECT_THAT(TomlFile::Parse("k = " + letter, "f"), FailsSaying(EINVAL, "line 1"));
    ASSERT_OK_AND_ASSIGN(const TomlFile file, TomlFile::Parse("'" + letter + "' = 1", "f"));
    EXPECT_EQ(*file.Get<int64_t>(letter), 1);
  }
}

}  // namespace
}  // namespace millrace
