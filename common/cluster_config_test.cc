#include "common/cluster_config.h"

#include <filesystem>
#include <string>
#include <vector>

#include "common/limits.h"
#include "common/local_file.h"
#include "common/testing.h"

namespace millrace {
namespace {

namespace fs = std::filesystem;

TEST(ClusterConfig, TakesAByteOrderMarkAndWindowsLineEnds) {
  ASSERT_OK_AND_ASSIGN(ClusterConfig config,
                       ClusterConfig::Parse("\xef\xbb\xbf"
                                            "cluster = \"c\"\r\nmetads = [\"[::1]:7\"]\r\n",
                                            "f"));
  ASSERT_OK_AND_ASSIGN(config, ClusterConfig::Parse(config.ToString(), "f"));
  EXPECT_EQ(config.id, "c");
  ASSERT_EQ(config.metads.size(), 1);
  EXPECT_EQ(config.metads[0].ToString(), "[::1]:7");
}

TEST(ClusterConfig, ErrorsNameTheFileTheLineAndTheKey) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"", R"(f: "cluster" is missing)"},
      {"cluster = ''", R"(f, line 1: "cluster" is empty)"},
      {"cluster = 7", R"(f, line 1: "cluster" must be a string)"},
      {"cluster = 'c'\r\nmetads = []", R"(f, line 2: "metads" is empty)"},
      {"cluster = 'c'\nmetads = 'a:1'", R"(line 2: "metads" must be a list of strings)"},
      {"cluster = 'c'\nmetads = [1]", R"(line 2: "metads" must be)"},
      {"cluster = 'c'\nmetads = ['a']", R"(line 2: "metads" is wrong: "a" is not an address)"},
      {"cluster = 'c'\n\nmetad = ['a:1']", R"(line 3: "metad" is not a setting)"},
      {"cluster = 'c'\ncluster = 'd'", "f, line 2: "},
      {"[table]", R"(line 1: "table" must be)"},
      {"\xff\xfe"
       "c",
       "f, line 1: "}};
  for (const auto& [text, words] : cases) {
    EXPECT_THAT(ClusterConfig::Parse(text, "f"), FailsSaying(EINVAL, words));
  }
}

TEST(ClusterConfig, LoadsAFileOrItsDirectory) {
  const ScratchDirectory scratch;
  const fs::path file = scratch.path() / ClusterConfig::kFileName;
  EXPECT_THAT(ClusterConfig::Load(scratch.path().native()), FailsSaying(ENOENT, "no cluster at"));
  ASSERT_OK(ReplaceFile(file, "cluster = 'c'\nmetads = ['127.0.0.1:1']"));
  EXPECT_OK(ClusterConfig::Load(scratch.path().native()));
  EXPECT_OK(ClusterConfig::Load(file.native()));
  ASSERT_OK(ReplaceFile(file, std::string(kMiB + 1, '#')));
  EXPECT_THAT(ClusterConfig::Load(file.native()), FailsWith(EFBIG));
}

}  // namespace
}  // namespace millrace
