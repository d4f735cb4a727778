// The races of offloading and recalling, each forced.

#include "common/stripes.h"
#include "metad/tiers/tier_fixture.h"

namespace millrace::metad {
namespace {

using testing::IsEmpty;

TEST_F(TieringTest, SmallBlobsShareAnObjectWhichGoesWithTheLastOfThem) {
  const Blobs blobs = {Write(100), Write(kChunk), Write(5 * kChunk)};
  EXPECT_EQ(Order(blobs, tier_).blobs_left(), 3);
  Live();
  EXPECT_EQ(bucket_.size(), 1);
  for (const auto& [id, drive] : drives_) EXPECT_THAT(drive.chunks, IsEmpty());
  Release(blobs[0]);
  Order({blobs[1]}, 0);
  Live();
  EXPECT_EQ(bucket_.size(), 1);
  EXPECT_EQ(metad_.Status().tiers(0).usage().bytes(), 5 * kChunk);
  Release(blobs[2]);
  Live();
  EXPECT_THAT(bucket_, IsEmpty());
  ExpectTidy();
}

TEST_F(TieringTest, ObjectsAreFilledButNotOverfilled) {
  Blobs blobs;
  for (const uint64_t mebibytes : {20, 100, 20, 20, 20}) {
    blobs.push_back(Write(mebibytes * kMiB, "copies: 1 chunk_size: 4194304"));
  }
  Order(blobs, tier_);
  Live();
  EXPECT_EQ(bucket_.size(), 3);
  EXPECT_EQ(RecordOf(blobs[0]).tier().object(), RecordOf(blobs[3]).tier().object());
  ExpectTidy();
}

TEST_F(TieringTest, ARecallGivesTheOldLayoutUnderNumbersOfItsOwn) {
  const uint64_t blob = Offloaded(5 * kChunk, "copies: 2 data_shards: 2 chunk_size: 65536");
  Order({blob}, 0);
  Live();
  const Stripes stripes = Stripes::Of(RecordOf(blob));
  EXPECT_EQ(stripes.data_shards, 2);
  EXPECT_EQ(stripes, stripes.Renumbered());
  ExpectTidy();
}

// A reader with the first record would take a chunk of data for one of parity.
TEST_F(TieringTest, ALayoutAppliedWhileOffloadedWaitsForTheRecallAndReusesNoNumber) {
  const uint64_t blob = Offloaded(5 * kMiB, "copies: 2 data_shards: 2 chunk_size: 1048576");
  Apply(blob, "copies: 3 chunk_size: 1048576");
  Live();
  EXPECT_TRUE(IsOffloaded(blob));
  Order({blob}, 0);
  Live();
  EXPECT_EQ(RecordOf(blob).copies(), 3);
  EXPECT_NE(RecordOf(blob).first_chunk(), 0);
  ExpectTidy();
}

TEST_F(TieringTest, ABlobThatIsReleasedDuringItsUploadStaysReleased) {
  const uint64_t blob = Write(kChunk);
  Order({blob}, tier_);
  const auto [worker, order] = AwaitUpload();
  Put(worker, order);
  Release(blob);
  ExpectTidy();
  EXPECT_THAT(Records(), IsEmpty());
}

TEST_F(TieringTest, ARecallDuringTheUploadKeepsThatBlobOnTheTargets) {
  const Blobs blobs = {Write(kChunk), Write(kChunk)};
  Order(blobs, tier_);
  const auto [worker, order] = AwaitUpload();
  Put(worker, order);
  Order({blobs[0]}, 0);
  ExpectTidy();
  EXPECT_FALSE(IsOffloaded(blobs[0]));
  EXPECT_TRUE(IsOffloaded(blobs[1]));
}

TEST_F(TieringTest, TheSwapCallsOffAMoveThatIsUnderWay) {
  const uint64_t blob = Write(3 * kChunk);
  Order({blob}, tier_);
  const auto [uploader, upload] = AwaitUpload();
  ASSERT_EQ(Change(RecordOf(blob).targets(0), "DRAIN"), 0);
  const auto [mover, move] = AwaitMove();
  Put(uploader, upload);
  Hear(uploader);
  ASSERT_TRUE(IsOffloaded(blob));
  Copy(mover, move);
  ExpectTidy();
  EXPECT_TRUE(IsOffloaded(blob));
}

TEST_F(TieringTest, TheSwapFreesTheChunksOfABlobThatHasMovedDuringItsUpload) {
  const uint64_t blob = Write(3 * kChunk);
  Order({blob}, tier_);
  const auto [uploader, upload] = AwaitUpload();
  Put(uploader, upload);
  const proto::Heartbeat late = std::exchange(drives_[uploader].news, {});
  ASSERT_EQ(Change(RecordOf(blob).targets(0), "DRAIN"), 0);
  Settle();
  drives_[uploader].news = late;
  Live();
  for (const auto& [id, drive] : drives_) EXPECT_THAT(drive.chunks, IsEmpty());
  ExpectTidy();
}

TEST_F(TieringTest, AnOffloadDuringTheRecallKeepsTheObject) {
  const uint64_t blob = Offloaded(kChunk);
  Order({blob}, 0);
  const auto [mover, move] = AwaitMove();
  Copy(mover, move);
  Order({blob}, tier_);
  ExpectTidy();
  EXPECT_TRUE(IsOffloaded(blob));
}

TEST_F(TieringTest, TheLateDeleteOfAnOffloadSparesWhatARecallHasWritten) {
  const uint64_t blob = Offloaded(kChunk, "copies: 3 chunk_size: 65536");
  Order({blob}, 0);
  Live();
  Order({blob}, tier_);
  const auto [worker, upload] = AwaitUpload();
  Put(worker, upload);
  Hear(worker);
  ASSERT_EQ(drives_[worker].told.orders_size(), 1);
  const proto::DeleteOrder late = drives_[worker].told.orders(0);
  Order({blob}, 0);
  const auto [mover, move] = AwaitMove();
  Copy(mover, move);
  Delete(worker, late);
  ExpectTidy();
  EXPECT_FALSE(IsOffloaded(blob));
}

TEST_F(TieringTest, AnUploadThatLandsAfterItsDeletionIsDeletedAgain) {
  const uint64_t blob = Write(kChunk);
  Order({blob}, tier_);
  const auto [worker, order] = AwaitUpload();
  drives_[worker].up = false;
  Live(10);
  ASSERT_TRUE(IsOffloaded(blob));
  drives_[worker].up = true;
  Put(worker, order);
  Live();
  EXPECT_EQ(bucket_.size(), 2);
  EXPECT_NE(RecordOf(blob).tier().object(), order.object());
  ExpectTidy();
}

TEST_F(TieringTest, NoOrderLeavesBeforeItIsDurable) {
  const uint64_t blob = Write(kChunk);
  Order({blob}, tier_);
  const auto [worker, order] = AwaitUpload();
  Restart(SIZE_MAX);
  EXPECT_EQ(Hear(worker).uploads(0).object(), order.object());
  Live();
  Release(blob);
  while (!bucket_.empty() && !HasFailure()) {
    Tick();
    for (const auto& [id, drive] : drives_) WorkAll(id);
  }
  Restart(SIZE_MAX);
  EXPECT_THAT(Records(), IsEmpty());
  ExpectTidy();
}

TEST_F(TieringTest, WhoeverWaitsForARecallHearsThatItWasTakenBack) {
  const uint64_t blob = Offloaded(kChunk);
  EXPECT_EQ(Order({blob}, 0).blobs_diverted(), 0);
  Order({blob}, tier_);
  EXPECT_EQ(Order({blob}, 0, /*only_count=*/true).blobs_diverted(), 1);
}

TEST_F(TieringTest, RepairsAreListedBeforeRecalls) {
  const Blobs cold = {Offloaded(kChunk), Offloaded(kChunk), Offloaded(kChunk)};
  const uint64_t hot = Write(kChunk, "copies: 3 chunk_size: 65536");
  Order(cold, 0);
  AwaitMove();
  Administer(absl::Substitute("mend { bad_copies { blob: $0 target: 1 } }", hot));
  Tick();
  Hear(1);
  ASSERT_GE(drives_[1].told.moves_size(), 2);
  EXPECT_EQ(drives_[1].told.moves(0).from().id(), hot);
}

TEST_F(TieringTest, ABlobThatCannotBeReadHoldsUpNoOther) {
  const Blobs blobs = {Write(kChunk), Write(kChunk)};
  for (auto& [id, drive] : drives_) drive.chunks.erase({blobs[0], 0});
  Order(blobs, tier_);
  Live(10);
  EXPECT_TRUE(IsOffloaded(blobs[1]));
  EXPECT_EQ(Order(blobs, tier_, /*only_count=*/true).trouble(), "no copy");
  Release(blobs[0]);
  ExpectTidy();
}

TEST_F(TieringTest, ADamagedRecordKeepsItsObject) {
  const Blobs blobs = {Write(kChunk), Write(kChunk)};
  Order(blobs, tier_);
  Live();
  metad_.Damage(Key(Table::kBlobs, blobs[0]));
  Release(blobs[1]);
  EXPECT_THAT(metad_.core().tiering().Step(), FailsWith(EIO));
  EXPECT_EQ(CountKeys(metad_.view(), Table::kDeletions), 0);
}

}  // namespace
}  // namespace millrace::metad
