// Datasets, the loader and atomic files, through the SDK and below it.

#include "absl/strings/str_cat.h"
#include "client/datasets/prefetcher.h"
#include "client/path_walk.h"
#include "common/error.h"
#include "common/limits.h"
#include "millrace/loader.h"
#include "tests/sdk/tapped_client.h"

namespace millrace {
namespace {

class DatasetTest : public ClusterTest {
 protected:
  static constexpr uint64_t kFiles = 60;
  static std::string PathOf(uint64_t index) { return absl::StrCat("/d/", 100 + index); }
  static std::string ContentsOf(uint64_t index) { return Noise(index, index * 5000); }

  void SetUp() override {
    ASSERT_OK(client_.MakeDirectory("/d"));
    for (uint64_t i = 0; i < kFiles; ++i) ASSERT_OK(WriteFile(client_, PathOf(i), ContentsOf(i)));
  }

  // Gives how many samples it has checked.
  static absl::StatusOr<uint64_t> Drain(Loader& loader) {
    for (uint64_t count = 0;;) {
      ASSIGN_OR_RETURN(const std::vector<Sample> batch, loader.Next());
      if (batch.empty()) return count;
      for (const Sample& sample : batch)
        EXPECT_TRUE(sample.contents.bytes() == ContentsOf(sample.index));
      count += batch.size();
    }
  }
};

TEST_F(DatasetTest, AnEpochOfASnapshotNeedsNeitherMetadNorEveryTarget) {
  ASSERT_OK(client_.CreateSnapshot("/d", "v1"));
  ASSERT_OK_AND_ASSIGN(const Dataset dataset,
                       Dataset::Files(cluster_.Connect(), "/d/.snapshots/v1"));
  ASSERT_OK_AND_ASSIGN(
      Loader loader,
      Loader::Create(dataset, {.batch_size = 7, .shuffle = true, .prefetch_bytes = kMiB}));
  cluster_.StopMetad();
  ASSERT_OK(loader.Next());
  cluster_.StopTarget(0);
  EXPECT_EQ(Drain(loader).value_or(0), kFiles - 7);
  EXPECT_EQ(loader.place().position, kFiles);
  EXPECT_EQ(loader.stats().samples, kFiles);
}

TEST_F(DatasetTest, AFailedBatchIsTriedAgainAndNothingIsSkipped) {
  ASSERT_OK_AND_ASSIGN(const Dataset dataset, Dataset::Files(client_, "/d"));
  ASSERT_OK_AND_ASSIGN(Loader loader, Loader::Create(dataset, {.batch_size = 10}));
  ASSERT_OK(client_.Unlink(PathOf(25)));
  const absl::Status failure = Drain(loader).status();
  EXPECT_THAT(failure, FailsWith(ENOENT));
  EXPECT_THAT(failure.message(), testing::HasSubstr(PathOf(25)));
  EXPECT_EQ(loader.place().position, 20);
  ASSERT_OK(WriteFile(client_, PathOf(25), ContentsOf(25)));
  EXPECT_EQ(Drain(loader).value_or(0), kFiles - 20);

  loader.Interrupt();
  EXPECT_THAT(loader.Next(), FailsWith(EINTR));
  EXPECT_THAT(loader.Seek({.position = kFiles + 1}), FailsWith(EINVAL));
  ASSERT_OK(loader.Seek({.position = kFiles - 3}));
  EXPECT_EQ(Drain(loader).value_or(0), 3);
}

TEST_F(DatasetTest, ABufferOutlivesItsClientAndItsCluster) {
  const Buffer buffer =
      Dataset::Files(cluster_.Connect(), "/d")->Read(std::array<uint64_t, 1>{50})->front().contents;
  for (size_t target = 0; target < 3; ++target) cluster_.StopTarget(target);
  EXPECT_TRUE(buffer.bytes() == ContentsOf(50));
}

TEST_F(DatasetTest, ReadingAheadKeepsToItsBudgetAndSharesRequests) {
  constexpr uint64_t kBudget = 4 * kMiB;
  constexpr uint64_t kCount = 1000;
  TappedClient reader(cluster_);
  std::atomic<uint64_t> found = 0;
  const client::Finder find = [&](client::Context& context, uint64_t item,
                                  bool) -> absl::StatusOr<client::Wanted> {
    ASSIGN_OR_RETURN(client::NodePtr node, Find(reader.files(), context, PathOf(10 + (item % 50))));
    ++found;
    return client::Wanted{std::move(node), 0, 32 * kKiB};
  };
  client::Context context = reader.NewContext();
  client::Prefetcher prefetcher(reader.files(), context.who, find, kCount, kBudget);
  ASSERT_TRUE(Eventually([&] { return found * 32 * kKiB > kBudget / 2; }));
  for (uint64_t item = 0; item < kCount; ++item) {
    ASSERT_LE((found - item) * 32 * kKiB, kBudget);
    ASSERT_OK_AND_ASSIGN(const Buffer buffer, prefetcher.Take(context));
    ASSERT_EQ(buffer.size(), 32 * kKiB);
  }
  EXPECT_LT(reader.requests(proto::ChunkRequest::kRead), kCount / 4);
}

TEST_F(ClusterTest, AnAtomicFileTakesItsPlaceOnlyWhenItIsClosed) {
  ASSERT_OK(client_.Open("/f", O_WRONLY | O_CREAT, 0640)->Write(0, std::string_view("old")));
  const Client other = cluster_.Connect();
  ASSERT_OK(client_.OpenAtomic("/f")->Write(0, Noise(1, kMiB)));
  ASSERT_OK_AND_ASSIGN(File file, client_.OpenAtomic("/f"));
  ASSERT_OK(file.Write(0, Noise(2, kMiB)));
  ASSERT_OK(file.Sync());
  EXPECT_TRUE(Holds(ReadFile(other, "/f"), "old"));
  EXPECT_EQ(other.List("/")->size(), 1);
  ASSERT_OK(file.Close());
  EXPECT_TRUE(Holds(ReadFile(other, "/f"), Noise(2, kMiB)));
  EXPECT_EQ(other.Stat("/f")->mode & 0777, 0640);

  EXPECT_THAT(client_.OpenAtomic("/f", /*exclusive=*/true), FailsWith(EEXIST));
  ASSERT_OK_AND_ASSIGN(file, client_.OpenAtomic("/g", /*exclusive=*/true));
  ASSERT_OK(WriteFile(other, "/g", "first"));
  EXPECT_THAT(file.Close(), FailsWith(EEXIST));
  EXPECT_TRUE(Holds(ReadFile(client_, "/g"), "first"));
}

}  // namespace
}  // namespace millrace
