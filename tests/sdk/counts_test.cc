// What common work costs in calls to metad and requests to targets. Unlike its speed, that is the
// same on every machine. names_test.cc has the counts for the cache, and for files that are inline.
#include <fcntl.h>

#include "absl/strings/str_cat.h"
#include "client/datasets/gather.h"
#include "client/path_walk.h"
#include "common/limits.h"
#include "tests/sdk/tapped_client.h"

namespace millrace {
namespace {

class CostTest : public ClusterTest {
 protected:
  static constexpr size_t kCount = 200;
  static constexpr size_t kSampleSize = 10'000;
  static std::string NameOf(size_t index) { return absl::StrCat(1000 + index); }
  static std::string PathOf(size_t index) { return "/d/" + NameOf(index); }

  void SetUp() override {
    ASSERT_OK(client_.MakeDirectory("/d"));
    ASSERT_OK_AND_ASSIGN(const proto::Attr directory, tapped_.Stat("/d"));
    directory_ = InodeId(directory.inode());
  }

  void Fill(size_t size) {
    for (size_t i = 0; i < kCount; ++i) {
      ASSERT_OK_AND_ASSIGN(const HandlePtr file, tapped_.Open(PathOf(i), O_WRONLY | O_CREAT));
      ASSERT_OK(tapped_.Write(*file, 0, Noise(i, size)));
      ASSERT_OK(tapped_.Flush(*file));
    }
  }

  // Since it was last asked.
  size_t NewCalls() {
    const size_t before = std::exchange(calls_, tapped_.calls());
    return calls_ - before;
  }

  TappedClient tapped_{cluster_};
  InodeId directory_;
  size_t calls_ = 0;
};

TEST_F(CostTest, ACreateIsOneCallAndSoIsAnUnlink) {
  NewCalls();
  Fill(0);
  EXPECT_EQ(NewCalls(), kCount);
  for (size_t i = 0; i < kCount; ++i) {
    client::Context context = tapped_.NewContext();
    ASSERT_OK(tapped_.files().Remove(context, directory_, NameOf(i), /*is_directory=*/false));
  }
  EXPECT_EQ(NewCalls(), kCount);
}

TEST_F(CostTest, ASmallFileIsTwoCallsAndARequestForEachCopy) {
  NewCalls();
  Fill(kSampleSize);
  // Blobs come in batches, whose size does depend on time.
  const size_t for_blobs =
      tapped_.calls(proto::Request::kAllocate) + tapped_.calls(proto::Request::kAbandon);
  EXPECT_LT(for_blobs, kCount / 4);
  EXPECT_EQ(NewCalls() - for_blobs, 2 * kCount);
  EXPECT_EQ(tapped_.requests(proto::ChunkRequest::kWrite), 2 * kCount);
}

TEST_F(CostTest, AListingIsACallForEach1024NamesWithTheirAttributes) {
  constexpr size_t kNames = 1100;
  for (size_t i = 0; i < kNames; ++i) ASSERT_OK(tapped_.Open(PathOf(i), O_WRONLY | O_CREAT));
  TappedClient lister(cluster_);
  client::Context context = lister.NewContext();
  client::Pages pages = lister.files().List(directory_);
  ASSERT_OK_AND_ASSIGN(const client::Answer first, pages.Get(context, 0));
  ASSERT_OK_AND_ASSIGN(const client::Answer last,
                       pages.Get(context, first.response.listing().entries().rbegin()->cursor()));
  EXPECT_TRUE(last.response.listing().finished());
  EXPECT_EQ(first.entries.size() + last.entries.size(), kNames);
  EXPECT_THAT(first.entries, testing::Each(testing::NotNull()));
  EXPECT_EQ(lister.calls(), 2);
}

TEST_F(CostTest, RecordsAtEvenStepsAreReadAheadTogether) {
  constexpr size_t kRecord = 1001;
  constexpr size_t kStep = 8 * kRecord;
  const std::string bytes = Noise(1, (500 * kStep) + (kRecord / 2));
  {
    ASSERT_OK_AND_ASSIGN(const HandlePtr file, tapped_.Open(PathOf(0), O_WRONLY | O_CREAT));
    ASSERT_OK(tapped_.Write(*file, 0, bytes));
  }
  ASSERT_OK_AND_ASSIGN(const HandlePtr file, tapped_.Open(PathOf(0), O_RDONLY));
  std::string record(kRecord, '\0');
  for (size_t offset = 0; offset < bytes.size(); offset += kStep) {
    client::Context context = tapped_.NewContext();
    ASSERT_OK_AND_ASSIGN(const size_t count, file->ReadInto(context, offset, record));
    ASSERT_TRUE(record.substr(0, count) == bytes.substr(offset, kRecord)) << offset;
  }
  EXPECT_LT(tapped_.requests(proto::ChunkRequest::kRead), 50);
}

TEST_F(CostTest, ABatchOfASnapshotsSamplesIsNoCallAndARequestToEachTarget) {
  Fill(kSampleSize);
  ASSERT_OK(client_.CreateSnapshot("/d", "v1"));
  TappedClient reader(cluster_);
  client::Context context = reader.NewContext();
  const auto sample_of = [](uint64_t item) { return item * 77 % kCount; };
  const client::Finder find = [&](client::Context& finding, uint64_t item,
                                  bool) -> absl::StatusOr<client::Wanted> {
    ASSIGN_OR_RETURN(client::NodePtr node,
                     Find(reader.files(), finding, "/d/.snapshots/v1/" + NameOf(sample_of(item))));
    return client::Wanted{std::move(node)};
  };
  ASSERT_OK(find(context, 0, false));  // This fetches the manifest.
  const size_t calls = reader.calls();
  const size_t before = reader.requests(proto::ChunkRequest::kRead);

  ASSERT_OK_AND_ASSIGN(client::Group batch, client::Group::Launch(reader.files(), find, context, 0,
                                                                  kCount, kMaxRequestBytes));
  ASSERT_EQ(batch.end(), kCount);
  for (uint64_t item = 0; item < kCount; ++item) {
    ASSERT_OK_AND_ASSIGN(const Buffer sample, batch.Take(find, context, item));
    ASSERT_TRUE(sample.bytes() == Noise(sample_of(item), kSampleSize));
  }
  EXPECT_LE(reader.requests(proto::ChunkRequest::kRead) - before, 3 + batch.hedged_reads());
  EXPECT_EQ(reader.calls(), calls);
}

}  // namespace
}  // namespace millrace
