#include "stored/store/store.h"

#include <chrono>
#include <fstream>

#include "common/checksum.h"
#include "stored/testing/store_fixture.h"

namespace millrace::stored {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

template <typename T>
bool StaysPending(const std::future<T>& future) {
  return future.wait_for(std::chrono::milliseconds(30)) == std::future_status::timeout;
}

class StoreTest : public StoreFixture {
 protected:
  void SetUp() override { ASSERT_OK(Open()); }

  // Keeps the store's thread busy, so that what is submitted next gathers.
  std::future<absl::Status> Stall(Call call) {
    const int before = faults_.Count(call);
    faults_.Hold(call);
    std::future<absl::Status> put = StartPut(Key(1000), "stall");
    EXPECT_TRUE(Eventually([&] { return faults_.Count(call) > before; }));
    return put;
  }

  const std::string bytes_ = Noise(1, 114'660);
  const uint64_t blocks_ = RoundUp(bytes_.size(), kBlockSize);
};

TEST_F(StoreTest, AWriteWaitsForItsDataAndThenForItsIndex) {
  const int commits = faults_.Count(Call::kIndexWrite);
  faults_.Hold(Call::kIndexSync);
  std::future<absl::Status> put = Stall(Call::kSync);
  EXPECT_TRUE(StaysPending(put));
  EXPECT_EQ(faults_.Count(Call::kIndexWrite), commits);

  faults_.Release(Call::kSync);
  ASSERT_TRUE(Eventually([&] { return faults_.Count(Call::kIndexWrite) > commits; }));
  EXPECT_TRUE(StaysPending(put));
  EXPECT_FALSE(Has(Key(1000)));
  faults_.Release(Call::kIndexSync);
  EXPECT_OK(put.get());
}

TEST_F(StoreTest, ConcurrentWritesShareTheirFlushes) {
  const int commits = faults_.Count(Call::kIndexSync);
  std::vector<std::future<absl::Status>> puts;
  puts.push_back(Stall(Call::kSync));
  for (uint32_t i = 0; i < 20; ++i) puts.push_back(StartPut(Key(1, i), Noise(i, 5000)));
  faults_.Release(Call::kSync);
  for (auto& put : puts) EXPECT_OK(put.get());
  EXPECT_EQ(faults_.Count(Call::kWrite), 2);
  EXPECT_EQ(faults_.Count(Call::kSync), 2);
  EXPECT_EQ(faults_.Count(Call::kIndexSync), commits + 2);
  for (uint32_t i = 0; i < 20; ++i) EXPECT_THAT(Get(Key(1, i)), Holds(Noise(i, 5000)));
}

TEST_F(StoreTest, RacingWritesOfOneKeySucceedOnlyWithTheSameBytes) {
  [[maybe_unused]] const std::future<absl::Status> stall = Stall(Call::kSync);
  std::future<absl::Status> first = StartPut(Key(1), bytes_, 2);
  std::future<absl::Status> later = StartPut(Key(1), bytes_, 3);
  std::future<absl::Status> earlier = StartPut(Key(1), bytes_, 1);
  std::future<absl::Status> other = StartPut(Key(1), Noise(2, bytes_.size()), 4);
  faults_.Release(Call::kSync);
  EXPECT_OK(first.get());
  EXPECT_OK(later.get());
  EXPECT_OK(earlier.get());
  EXPECT_THAT(other.get(), FailsWith(EEXIST));
  EXPECT_THAT(Get(Key(1)), Holds(bytes_));
  EXPECT_EQ(store_->index().Find(Key(1))->generation, 3);
  EXPECT_EQ(used_bytes(), blocks_ + kBlockSize);
}

TEST_F(StoreTest, OtherBytesWithTheSameChecksumsAreRefused) {
  std::string forged = bytes_;
  const std::string_view polynomial = "\xf1\x76\xec\x05\x01";  // Adding it changes no CRC32C.
  for (size_t i = 0; i < polynomial.size(); ++i) {
    forged[i] = static_cast<char>(forged[i] ^ polynomial[i]);
  }
  ASSERT_EQ(FrameChecksums(BlobId(1), 0, forged), FrameChecksums(BlobId(1), 0, bytes_));
  ASSERT_OK(Put(Key(1), bytes_));
  EXPECT_THAT(Put(Key(1), forged), FailsWith(EEXIST));
  EXPECT_THAT(Get(Key(1)), Holds(bytes_));
}

TEST_F(StoreTest, WritingAgainReplacesARottenCopy) {
  ASSERT_OK(Put(Key(1), bytes_, 2));
  simulated_.FlipByte(ContainerId(1), 5000);
  ASSERT_OK(Put(Key(1), bytes_, 1));
  ASSERT_OK(store_->Reclaim());
  EXPECT_THAT(Get(Key(1)), Holds(bytes_));
  EXPECT_EQ(store_->index().Find(Key(1))->generation, 2);
  EXPECT_EQ(used_bytes(), blocks_);
}

TEST_F(StoreTest, AContainerWhoseFlushFailedIsNeverWrittenAgain) {
  ASSERT_OK(Put(Key(1), bytes_));
  faults_.Fail(Call::kSync, EIO);
  EXPECT_THAT(Put(Key(2), bytes_), FailsWith(EIO));
  EXPECT_FALSE(Has(Key(2)));
  EXPECT_EQ(simulated_.allocated_bytes(), blocks_);
  EXPECT_EQ(complaints_.problems().size(), 1);

  ASSERT_OK(Put(Key(2), bytes_));
  EXPECT_NE(store_->index().Find(Key(2))->container, store_->index().Find(Key(1))->container);
  EXPECT_THAT(Get(Key(1)), Holds(bytes_));
}

TEST_F(StoreTest, ACommitThatSeemedToFailKeepsItsData) {
  faults_.Fail(Call::kIndexSync, EIO);
  EXPECT_THAT(Put(Key(1), bytes_), FailsWith(EIO));
  ASSERT_OK(Put(Key(2), Noise(2, 100)));
  EXPECT_THAT(Get(Key(1)), Holds(bytes_));
  EXPECT_EQ(used_bytes(), blocks_ + kBlockSize);
  EXPECT_THAT(complaints_.problems(), IsEmpty());
}

TEST_F(StoreTest, ACommitThatFailedLeaksNothing) {
  faults_.Fail(Call::kIndexWrite, ENOSPC);
  EXPECT_THAT(Put(Key(1), bytes_), FailsWith(ENOSPC));
  EXPECT_TRUE(Eventually([&] { return simulated_.allocated_bytes() == 0; }));
  EXPECT_FALSE(Has(Key(1)));
  EXPECT_OK(Put(Key(1), bytes_));
}

TEST_F(StoreTest, ReadsGoOnWhileTheIndexCannotBeWritten) {
  ASSERT_OK(Put(Key(1), bytes_));
  Close();
  faults_.Fail(Call::kIndexFile, ENOSPC, INT32_MAX);
  ASSERT_OK(Open());
  EXPECT_THAT(Get(Key(1)), Holds(bytes_));
  EXPECT_THAT(Put(Key(2), bytes_), FailsWith(ENOSPC));
  EXPECT_THAT(complaints_.problems(), ElementsAre(HasSubstr("index")));
  faults_.Clear();
  EXPECT_TRUE(Eventually([&] { return Put(Key(2), bytes_).ok(); }));
}

TEST_F(StoreTest, DamageToTheIndexsLogIsReportedAndSparesEarlierChunks) {
  for (uint64_t blob = 1; blob <= 3; ++blob) ASSERT_OK(Put(Key(blob), bytes_));
  Close();
  for (const auto& entry : std::filesystem::directory_iterator(index_path_)) {
    if (entry.path().extension() != ".log") continue;
    std::fstream(entry.path()).seekp(static_cast<int>(entry.file_size() / 2)) << "damage";
  }
  ASSERT_OK(Open());
  EXPECT_THAT(complaints_.problems(), ElementsAre(HasSubstr("chunks may have been lost")));
  EXPECT_THAT(Get(Key(1)), Holds(bytes_));
  EXPECT_EQ(used_bytes(), blocks_);
}

TEST_F(StoreTest, OrdersRespectGenerationAndFirstChunk) {
  for (uint32_t chunk = 0; chunk < 4; ++chunk) ASSERT_OK(Put(Key(2, chunk), bytes_));
  ASSERT_OK(Put(Key(1), bytes_));
  ASSERT_OK(Put(Key(3), bytes_));
  ASSERT_OK(Put(Key(2, 3), bytes_, 3));  // It has moved away and back.
  ASSERT_OK(Delete(2, /*generation=*/2, /*first_chunk=*/1));
  EXPECT_FALSE(Has(Key(2, 1)));
  EXPECT_FALSE(Has(Key(2, 2)));
  for (const ChunkKey& key : {Key(1), Key(2, 0), Key(2, 3), Key(3)}) {
    EXPECT_THAT(Get(key), Holds(bytes_));
  }
  EXPECT_EQ(used_bytes(), 4 * blocks_);
  EXPECT_THAT(*store_->Holdings(BlobId(2), 1), ElementsAre(Holding{BlobId(2), 3, 3, 2}));
}

TEST_F(StoreTest, ADeleteSparesTheShareThatItIsToldToKeep) {
  for (uint32_t chunk = 0; chunk < 8; ++chunk) ASSERT_OK(Put(Key(1, chunk), bytes_));
  const DeleteOrder order = {
      .blob = BlobId(1),
      .generation = 2,
      .keep = {.first_chunk = 1, .end_chunk = 7, .columns = 3, .mask = 0b101}};
  ASSERT_OK(store_->Delete({&order, 1}));
  for (uint32_t chunk = 0; chunk < 8; ++chunk) {
    EXPECT_EQ(Has(Key(1, chunk)), chunk == 1 || chunk == 3 || chunk == 4 || chunk == 6) << chunk;
  }
}

TEST_F(StoreTest, ADeleteWaitsForEarlierReadersOnly) {
  ASSERT_OK(Put(Key(1), bytes_));
  faults_.Hold(Call::kRead);
  auto read = std::async(std::launch::async, [&] { return Get(Key(1)); });
  ASSERT_TRUE(Eventually([&] { return faults_.Count(Call::kRead) == 1; }));
  auto deletion = std::async(std::launch::async, [&] { return Delete(1); });
  EXPECT_TRUE(Eventually([&] { return !Has(Key(1)); }));
  EXPECT_OK(Put(Key(2), bytes_));
  EXPECT_TRUE(StaysPending(deletion));
  EXPECT_EQ(faults_.Count(Call::kPunch), 0);

  faults_.Release(Call::kRead);
  EXPECT_THAT(read.get(), Holds(bytes_));
  // Readers that overlap without a pause must not hold it up for ever.
  auto pin = std::make_unique<Readers::Pin>(store_->readers());
  while (StaysPending(deletion)) pin = std::make_unique<Readers::Pin>(store_->readers());
  EXPECT_OK(deletion.get());
  EXPECT_EQ(used_bytes(), blocks_);
}

TEST_F(StoreTest, AChunkWrittenAgainBeforeItsPunchSurvives) {
  ASSERT_OK(Put(Key(1), bytes_));
  faults_.Hold(Call::kPunch);
  auto deletion = std::async(std::launch::async, [&] { return Delete(1); });
  EXPECT_TRUE(Eventually([&] { return faults_.Count(Call::kPunch) == 1; }));
  EXPECT_OK(Put(Key(1), bytes_, 2));
  faults_.Release(Call::kPunch);
  EXPECT_OK(deletion.get());
  EXPECT_THAT(Get(Key(1)), Holds(bytes_));
}

TEST_F(StoreTest, ARestartFinishesRecordedPunches) {
  ASSERT_OK(Put(Key(1), bytes_));
  ASSERT_OK(Put(Key(2), bytes_));
  faults_.Fail(Call::kPunch, EIO);
  EXPECT_THAT(Delete(1), FailsWith(EIO));
  EXPECT_EQ(used_bytes(), 2 * blocks_);
  ASSERT_OK(Open());
  EXPECT_FALSE(Has(Key(1)));
  EXPECT_EQ(used_bytes(), blocks_);
  EXPECT_EQ(simulated_.allocated_bytes(), blocks_);
}

TEST_F(StoreTest, EmptyContainersAreRemovedEvenWithoutPunching) {
  faults_.Fail(Call::kPunch, ENOTSUP, INT32_MAX);
  for (uint32_t chunk = 0; chunk < 10; ++chunk) ASSERT_OK(Put(Key(1, chunk), Noise(chunk, kMiB)));
  const auto sizes = *simulated_.ListSizes();
  EXPECT_EQ(sizes.size(), 3);
  for (const auto& [container, size] : sizes) EXPECT_LE(size, options_.container_size);
  ASSERT_OK(Delete(1));
  EXPECT_THAT(*simulated_.ListSizes(), IsEmpty());
  EXPECT_THAT(complaints_.warnings(), ElementsAre(HasSubstr("cannot punch")));
  EXPECT_OK(Put(Key(2), bytes_));
}

TEST_F(StoreTest, ThePreallocatedTailIsSmallAndGoesBackWhenIdle) {
  options_.capacity_bytes = 16 * kMiB;
  ASSERT_OK(Open());
  ASSERT_OK(Put(Key(1), bytes_));
  EXPECT_LE(simulated_.allocated_bytes(), blocks_ + (options_.capacity_bytes / 64));
  EXPECT_TRUE(Eventually([&] { return simulated_.allocated_bytes() == blocks_; }));
}

TEST_F(StoreTest, WritesInFlightCountAgainstTheCapacity) {
  options_.capacity_bytes = blocks_ + kBlockSize;
  ASSERT_OK(Open());
  [[maybe_unused]] const std::future<absl::Status> stall = Stall(Call::kSync);
  std::future<absl::Status> fits = StartPut(Key(1), bytes_);
  EXPECT_THAT(Put(Key(2), "x"), FailsWith(ENOSPC));
  faults_.Release(Call::kSync);
  EXPECT_OK(fits.get());
  EXPECT_OK(Put(Key(1), bytes_));  // A retry needs no room.

  ASSERT_OK(Open());
  EXPECT_EQ(used_bytes(), options_.capacity_bytes);
  EXPECT_THAT(Put(Key(2), "x"), FailsWith(ENOSPC));
  ASSERT_OK(Delete(1));
  EXPECT_OK(Put(Key(2), bytes_));
}

TEST_F(StoreTest, TheFileSystemsFreeSpaceLimitsTheCapacity) {
  ASSERT_OK(Put(Key(1), bytes_));
  simulated_.SetFreeBytes(kMiB);
  ASSERT_TRUE(Eventually([&] { return store_->usage().capacity_bytes == blocks_; }));
  EXPECT_THAT(Put(Key(2), "x"), FailsWith(ENOSPC));
}

TEST_F(StoreTest, DeletingSpendsTheReserveWhenThereIsNoRoom) {
  ASSERT_OK(Put(Key(1), bytes_));
  faults_.Fail(Call::kIndexWrite, ENOSPC);
  faults_.Fail(Call::kPunch, ENOSPC, 2);
  EXPECT_OK(Delete(1));
  EXPECT_EQ(faults_.Count(Call::kReleaseReserve), 2);
  EXPECT_EQ(simulated_.allocated_bytes(), 0);
}

}  // namespace
}  // namespace millrace::stored
