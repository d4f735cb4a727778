#include <atomic>
#include <thread>

#include "metad/targets/target_fixture.h"

namespace millrace::metad {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Pair;
using testing::SizeIs;

TEST_F(TargetsTest, AllocationsAreBoundedAndReleasedWithTheirRegistration) {
  while (TryAllocate(3, "count: 1000") == 0) {
  }
  EXPECT_EQ(TryAllocate(3), ENOBUFS);
  metad_.Restart();
  EXPECT_THAT(TakeOrders(1), IsEmpty());
  metad_.Pass(TestMetad::kClientTimeout);
  EXPECT_THAT(TakeOrders(1), SizeIs(BlobTable::kMaxAllocationsPerClient));
}

TEST_F(TargetsTest, AbandonedAndSurplusChunksAreDeletedAndOrdersRepeatUntilDone) {
  const uint64_t unused = client_.Allocate().id();
  const uint64_t written = client_.Allocate().id();
  const uint64_t cut_short = client_.Allocate().id();
  client_.Do("abandon { unused: [$0, 999] written: [$1, $1] }", unused, written);
  const proto::Response commit = client_.Do(
      "commit { inode: $0 blobs { id: $1 size: 5 has_surplus: true } extents { length: 5 blob: $1 "
      "} }",
      file_, cut_short);
  EXPECT_THAT(commit.node().extents().blobs(0).targets(), SizeIs(2));
  Report(1, "");
  EXPECT_THAT(reply_.orders(), SizeIs(2));
  metad_.CutPower();
  for (uint32_t target = 1; target <= 3; ++target) {
    EXPECT_THAT(TakeOrders(target), ElementsAre(Pair(written, 0), Pair(cut_short, 1)));
    EXPECT_THAT(TakeOrders(target), IsEmpty());
  }
}

TEST_F(TargetsTest, OrdersAndVerdictsWaitUntilTheReleaseIsDurable) {
  const proto::BlobRecord blob = client_.AppendBlob(file_, 10);
  client_.Do("sync {}");
  metad_.journal().HoldSyncs(true);
  Empty(file_);
  std::atomic<int> failures = 0;
  const auto done = [&](const absl::Status& status) {
    EXPECT_FALSE(status.ok());
    ++failures;
  };
  proto::SweepReply verdicts;
  metad_.core().Heartbeat(TestMetad::HeartbeatOf(blob.targets(0)), reply_, done);
  metad_.core().FindOrphans(SweepOf(blob.targets(0), blob.id(), 0), verdicts, done);
  metad_.CutPower();
  EXPECT_EQ(failures, 2);
  EXPECT_THAT(TakeOrders(blob.targets(0)), IsEmpty());
  EXPECT_EQ(metad_.Status().blobs(), 1U);
}

TEST_F(TargetsTest, ASweepCondemnsOnlyWhatNothingCovers) {
  const proto::BlobRecord small = client_.AppendBlob(file_, 10);
  const uint32_t holder = small.targets(0);
  const uint32_t bystander = 6 - holder - small.targets(1);
  const uint64_t allocated = client_.Allocate().id();
  EXPECT_THAT(Sweep(holder, small.id()), IsEmpty());
  EXPECT_THAT(Sweep(holder, small.id(), 3), ElementsAre(Pair(small.id(), 1)));
  EXPECT_THAT(Sweep(bystander, small.id(), 1), ElementsAre(Pair(small.id(), 0)));
  EXPECT_THAT(Sweep(holder, allocated, 7), IsEmpty());
  EXPECT_THAT(Sweep(holder, allocated + 1), IsEmpty());
  client_.Send(Parse<proto::ClientMessage>("goodbye: true"));
  EXPECT_THAT(Sweep(holder, allocated), ElementsAre(Pair(allocated, 0)));

  metad_.Damage(Key(Table::kBlobs, small.id()));
  const proto::SweepReply reply = metad_.Send(SweepOf(holder, small.id(), 0));
  EXPECT_EQ(reply.error().code(), EIO);
  EXPECT_THAT(reply.orphans(), IsEmpty());
}

TEST_F(TargetsTest, ASweepDuringACommitSeesTheAllocationOrTheRecord) {
  const proto::BlobRecord blob = client_.Allocate();
  std::jthread sweeper;
  metad_.journal().BeforeNextAppend([&] {
    sweeper = std::jthread([&] { EXPECT_THAT(Sweep(blob.targets(0), blob.id()), IsEmpty()); });
    absl::SleepFor(absl::Milliseconds(50));
  });
  client_.Do("commit { inode: $0 blobs { id: $1 size: 5 } extents { length: 5 blob: $1 } }", file_,
             blob.id());
}

TEST_F(TargetsTest, TwoHoldersThatLetGoAtOnceReleaseTheBlobOnce) {
  const uint64_t blob = client_.AppendBlob(file_, 3 * kChunk).id();
  const uint64_t copy = client_.MakeFile(1, "copy");
  client_.Do("copy_range { from_inode: $0 to_inode: $1 length: 5 }", file_, copy);
  TestClient other(metad_);
  std::jthread racer;
  metad_.journal().BeforeNextAppend([&] {
    racer = std::jthread([&] { other.Do("set_attr { inode: $0 size: 0 }", copy); });
    absl::SleepFor(absl::Milliseconds(50));
  });
  Empty(file_);
  racer.join();
  EXPECT_THAT(TakeOrders(1), ElementsAre(Pair(blob, 0)));
}

TEST_F(TargetsTest, ACopyCannotReviveABlobThatIsBeingReleased) {
  client_.AppendBlob(file_, 10);
  const uint64_t copy = client_.MakeFile(1, "copy");
  TestClient other(metad_);
  std::jthread racer;
  metad_.journal().BeforeNextAppend([&] {
    racer = std::jthread([&] {
      EXPECT_EQ(
          other.Do("copy_range { from_inode: $0 to_inode: $1 length: 5 }", file_, copy).count(),
          0U);
    });
    absl::SleepFor(absl::Milliseconds(50));
  });
  Empty(file_);
}

TEST_F(TargetsTest, AMetadThatWentBackInTimeDeletesNothingEvenAfterCatchingUp) {
  client_.AppendBlob(file_, 3 * kChunk);
  Empty(file_);
  Report(1, "journal_position: 1000000");
  metad_.Restart();
  EXPECT_THAT(TakeOrders(1), IsEmpty());
  EXPECT_TRUE(metad_.Send(SweepOf(1, 1, 0)).has_error());
  EXPECT_THAT(metad_.Status().problems(), ElementsAre(HasSubstr("later metadata")));

  proto::Heartbeat trusting = TestMetad::HeartbeatOf(1);
  trusting.clear_journal_position();
  metad_.Send(trusting);
  EXPECT_FALSE(metad_.Send(SweepOf(1, 1, 0)).has_error());
  EXPECT_THAT(metad_.Status().problems(), IsEmpty());
}

}  // namespace
}  // namespace millrace::metad
