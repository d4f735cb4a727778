#include "common/data_directory.h"

#include <filesystem>
#include <string>

#include "common/local_file.h"
#include "common/testing.h"

namespace millrace {
namespace {

namespace fs = std::filesystem;

class DataDirectoryTest : public testing::Test {
 protected:
  absl::StatusOr<DataDirectory> Open() { return DataDirectory::Open(options_); }

  ScratchDirectory scratch_;
  const fs::path path_ = scratch_.path() / "a" / "b";
  int formats_ = 0;
  DataDirectory::Options options_{.path = path_, .role = "stored", .initialize = [this] {
                                    ++formats_;
                                    return ReplaceFile(path_ / "data", "precious");
                                  }};
};

TEST_F(DataDirectoryTest, FormatsOnceAndKeepsItsIdentity) {
  const std::string id = Open().value().id();
  ASSERT_OK_AND_ASSIGN(const DataDirectory again, Open());
  EXPECT_EQ(again.id(), id);
  EXPECT_EQ(again.cluster().size(), 32);
  EXPECT_EQ(formats_, 1);
  EXPECT_THAT(Open(), FailsSaying(EBUSY, "in use"));
}

TEST_F(DataDirectoryTest, CreatesNothingUnlessToldToFormat) {
  options_.initialize = nullptr;
  EXPECT_THAT(Open(), FailsSaying(ENOENT, "--format"));
  EXPECT_TRUE(fs::is_empty(scratch_.path()));
  fs::create_directories(path_);
  EXPECT_THAT(Open(), FailsSaying(ENOENT, "--format"));
  EXPECT_TRUE(fs::is_empty(path_));
}

TEST_F(DataDirectoryTest, DoesNotFormatOverOtherFiles) {
  fs::create_directories(path_ / "lost+found");
  ASSERT_OK(ReplaceFile(path_ / ".thesis", "only copy"));
  EXPECT_THAT(Open(), FailsWith(ENOTEMPTY));
  EXPECT_EQ(formats_, 0);
  ASSERT_TRUE(fs::remove(path_ / ".thesis"));
  EXPECT_OK(Open());
  EXPECT_TRUE(fs::exists(path_ / "lost+found"));
}

TEST_F(DataDirectoryTest, RefusesAnotherRoleClusterOrFormatAndChangesNothing) {
  options_.cluster = "ours";
  options_.format = 2;
  ASSERT_OK(Open());
  const DataDirectory::Options right = options_;
  options_.role = "metad";
  EXPECT_THAT(Open(), FailsSaying(EINVAL, "\"stored\" daemon"));
  options_ = right;
  options_.cluster = "theirs";
  EXPECT_THAT(Open(), FailsSaying(EINVAL, "another cluster"));
  options_ = right;
  options_.format = 1;
  EXPECT_THAT(Open(), FailsSaying(ENOTSUP, "upgrade"));
  options_ = right;
  EXPECT_OK(Open());
  ASSERT_OK(ReplaceFile(path_ / "identity.toml", ""));
  EXPECT_THAT(Open(), FailsSaying(EINVAL, "identity.toml"));
  EXPECT_EQ(formats_, 1);
  EXPECT_EQ(ReadSmallFile(path_ / "data").value_or(""), "precious");
}

TEST_F(DataDirectoryTest, AnUnfinishedFormatIsNotUsedAndStartsAfresh) {
  DataDirectory::Options failing = options_;
  failing.initialize = [&] {
    fs::create_directories(path_ / "half" / "made");
    return Error(ENOSPC);
  };
  EXPECT_THAT(DataDirectory::Open(failing), FailsWith(ENOSPC));
  failing.initialize = nullptr;
  EXPECT_THAT(DataDirectory::Open(failing), FailsSaying(ENOENT, "--format"));
  EXPECT_OK(Open());
  EXPECT_FALSE(fs::exists(path_ / "half"));
}

}  // namespace
}  // namespace millrace
