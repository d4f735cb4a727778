#include "client/manifest/cache.h"

#include <sys/stat.h>

#include <atomic>
#include <fstream>
#include <set>
#include <thread>

#include "common/limits.h"
#include "common/testing.h"

namespace millrace::client {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;

class ManifestCacheTest : public testing::Test {
 protected:
  // Each use has a cache object of its own, as another process would.
  absl::StatusOr<std::unique_ptr<Mapping>> Get(const std::string& key) {
    Patience patience(absl::Minutes(1));
    const auto fetch = [&](uint64_t offset, std::span<char> buffer) {
      fetched_ += buffer.size();
      bytes_.copy(buffer.data(), buffer.size(), offset);
      return offset == 0 ? absl::OkStatus() : trouble_;
    };
    return ManifestCache(directory_, 11 * kMiB).Get(key, bytes_.size(), fetch, patience);
  }

  bool Serves(const std::string& key) {
    const auto mapping = Get(key);
    return mapping.ok() && (*mapping)->bytes() == bytes_;
  }

  std::set<std::string> Names() const {
    std::set<std::string> names;
    for (const auto& file : fs::directory_iterator(directory_))
      names.insert(file.path().filename());
    return names;
  }

  ScratchDirectory scratch_;
  fs::path directory_ = scratch_.path() / "cache";
  const std::string bytes_ = Noise(1, 5 * kMiB);
  std::atomic<uint64_t> fetched_ = 0;
  absl::Status trouble_;
};

TEST_F(ManifestCacheTest, ThoseWhoComeTogetherShareOneCopy) {
  std::vector<std::jthread> threads(8);
  for (std::jthread& thread : threads) thread = std::jthread([&] { EXPECT_TRUE(Serves("a")); });
  threads.clear();
  EXPECT_TRUE(Serves("a"));
  EXPECT_EQ(fetched_, bytes_.size());
  EXPECT_TRUE(Names().contains("a.manifest"));
}

TEST_F(ManifestCacheTest, EvictsTheLeastRecentlyUsedWithoutHarmToItsReaders) {
  ASSERT_TRUE(Serves("a"));
  ASSERT_OK_AND_ASSIGN(const auto held, Get("b"));
  for (const std::string& name : Names()) {
    fs::last_write_time(directory_ / name,
                        fs::file_time_type::clock::now() - std::chrono::hours(1));
  }
  ASSERT_TRUE(Serves("a"));
  ASSERT_TRUE(Serves("c"));
  EXPECT_THAT(Names(), ElementsAre("a.manifest", "c.manifest"));
  EXPECT_TRUE(held->bytes() == bytes_);
}

TEST_F(ManifestCacheTest, RecoversFromFailedFetchesAndCrashes) {
  trouble_ = Error(ESTALE);
  EXPECT_THAT(Get("a"), FailsWith(ESTALE));
  EXPECT_THAT(Names(), ElementsAre());
  trouble_ = absl::OkStatus();
  for (const char* name : {"a.manifest", "a.manifest-draft", "b.manifest-draft"}) {
    std::ofstream(directory_ / name) << "half";
  }
  EXPECT_TRUE(Serves("a"));
  EXPECT_THAT(Names(), ElementsAre("a.manifest"));
}

TEST_F(ManifestCacheTest, UsesMemoryUnlessTheDirectoryIsPrivate) {
  fs::create_directory(directory_);
  fs::permissions(directory_, fs::perms::all);
  std::ofstream(directory_ / "a.manifest") << Noise(2, bytes_.size());
  EXPECT_TRUE(Serves("a"));
  EXPECT_TRUE(Serves("b"));
  EXPECT_THAT(Names(), ElementsAre("a.manifest"));

  fs::permissions(directory_, fs::perms::owner_all);
  fs::create_directory_symlink(directory_, scratch_.path() / "link");
  for (const char* name : {"link", "no/where"}) {
    directory_ = scratch_.path() / name;
    EXPECT_TRUE(Serves("a")) << name;
  }
}

}  // namespace
}  // namespace millrace::client
