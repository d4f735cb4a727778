#include <atomic>
#include <thread>

#include "common/stripes.h"
#include "metad/testing/test_client.h"

namespace millrace::metad {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Pair;
using testing::SizeIs;
using Orders = std::vector<std::pair<uint64_t, uint32_t>>;  // Blob, and the first chunk that goes.

constexpr uint64_t kChunk = 65536;

Orders Summarize(const auto& orders) {
  Orders summary;
  for (const proto::DeleteOrder& order : orders) {
    uint32_t chunk = order.first_chunk();
    while (chunk < 1000 && Covers(order.keep(), chunk)) ++chunk;
    summary.emplace_back(order.blob(), chunk);
  }
  return summary;
}

class TargetsTest : public testing::Test {
 protected:
  int TryAllocate(uint32_t copies, std::string_view more = "") {
    return client_.Try("allocate { layout { copies: $0 chunk_size: 65536 } $1 }", copies, more);
  }
  Orders TakeOrders(uint32_t target) { return Summarize(metad_.TakeOrders(target)); }
  static proto::Sweep SweepOf(uint32_t target, uint64_t blob, uint32_t last_chunk) {
    return Parse<proto::Sweep>(
        "cluster: '$0' target: $1 holdings { blob: $2 generation: 1 last_chunk: $3 }",
        TestMetad::kCluster, target, blob, last_chunk);
  }
  Orders Sweep(uint32_t target, uint64_t blob, uint32_t last_chunk = 0) {
    const proto::SweepReply reply = metad_.Send(SweepOf(target, blob, last_chunk));
    EXPECT_FALSE(reply.has_error());
    return Summarize(reply.orphans());
  }
  void Report(uint32_t target, std::string_view changes) {
    proto::Heartbeat heartbeat = TestMetad::HeartbeatOf(target);
    heartbeat.MergeFrom(Parse<proto::Heartbeat>(changes));
    reply_ = metad_.Send(heartbeat);
  }
  void Empty(uint64_t file) { client_.Do("set_attr { inode: $0 size: 0 }", file); }

  TestMetad metad_;
  TestClient client_{metad_};
  const uint64_t file_ = client_.MakeFile(1, "f");
  proto::HeartbeatReply reply_;
};

TEST_F(TargetsTest, StrangersAreRefused) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"cluster: 'other'", "another cluster"},
      {"min_protocol: 8 max_protocol: 9", "upgrade"},
      {"target: 9", "never registered"},
      {"drive: 'second'", "another drive"},
      {"address { provider: 'verbs' }", "--provider"}};
  for (const auto& [change, words] : cases) {
    Report(1, change);
    EXPECT_THAT(reply_.error().message(), HasSubstr(words));
  }
  EXPECT_EQ(metad_.Status().health(), proto::ClusterStatus::OK);
}

TEST_F(TargetsTest, ATargetKeepsItsIdThroughAPowerCutEvenIfItNeverHeardIt) {
  proto::Heartbeat first = TestMetad::HeartbeatOf(77);
  first.clear_target();
  EXPECT_EQ(metad_.Send(first).target(), 4U);
  metad_.CutPower();
  EXPECT_THAT(metad_.Status().targets(), SizeIs(4));
  EXPECT_EQ(metad_.Send(first).target(), 4U);
}

TEST_F(TargetsTest, AfterARestartTargetsAreUpUntilOverdueAndClientsAreTold) {
  metad_.Restart();
  ASSERT_EQ(client_.Reconnect(), 0);
  metad_.Pass(TargetTable::kOverdue - absl::Seconds(1));
  EXPECT_EQ(TryAllocate(3), 0);
  EXPECT_THAT(client_.Renew().targets(), IsEmpty());
  Report(1, "");
  Report(2, "");
  metad_.Pass(absl::Seconds(1));
  EXPECT_EQ(TryAllocate(3), EAGAIN);
  EXPECT_THAT(client_.Allocate().targets(), testing::Not(Contains(3)));
  EXPECT_FALSE(client_.Renew().targets(2).up());
  EXPECT_THAT(metad_.Status().problems(), ElementsAre(HasSubstr("is down")));
}

TEST_F(TargetsTest, AllocationSaysWhyItCannot) {
  EXPECT_THAT(
      FromProto(client_.Call(Parse("allocate { layout { copies: 4 chunk_size: 65536 } }")).error()),
      FailsSaying(ENOSPC, "too few targets"));
  EXPECT_EQ(TryAllocate(2, "unreachable: [1, 2]"), EAGAIN);
  EXPECT_EQ(TryAllocate(2, "full: [1, 2]"), ENOSPC);
  client_.AppendBlob(file_, 3 * kChunk);
  Report(1, "used_bytes: 1073741824");
  Report(2, "used_bytes: 1073741824");
  EXPECT_THAT(metad_.Status().problems(), ElementsAre(HasSubstr("is full")));
  EXPECT_EQ(client_.Do("get_space {}").space().used_bytes(), 2 * kGiB);
  EXPECT_EQ(TryAllocate(2), ENOSPC);

  client_.Do("remove { directory: 1 name: 'f' }");
  EXPECT_EQ(TryAllocate(2), EINPROGRESS);
  client_.Renew({file_});
  EXPECT_EQ(TryAllocate(2), EINPROGRESS) << "that list may be older than the unlink";
  client_.Renew({file_});
  EXPECT_EQ(TryAllocate(2), ENOSPC);
  client_.Renew();
  metad_.ReclaimAll();
  EXPECT_EQ(TryAllocate(2), EINPROGRESS);
  EXPECT_THAT(TakeOrders(1), SizeIs(1));
  EXPECT_EQ(TryAllocate(2), 0);
}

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

TEST_F(TargetsTest, BlobCountsFollowTargetsCommitsReleasesAndBadCopies) {
  const auto counts = [&] {
    const proto::ClusterStatus status = metad_.Status();
    return std::vector<uint64_t>{status.blobs(), status.degraded_blobs(), status.lost_blobs(),
                                 static_cast<uint64_t>(status.health())};
  };
  const proto::BlobRecord blob = client_.AppendBlob(file_, 3 * kChunk);
  const uint64_t other = client_.MakeFile(1, "other");
  const uint64_t late = client_.Allocate().id();
  EXPECT_THAT(counts(), ElementsAre(1, 0, 0, proto::ClusterStatus::OK));
  Report(blob.targets(0), "stopping: true");
  EXPECT_THAT(counts(), ElementsAre(1, 1, 0, proto::ClusterStatus::DEGRADED));
  client_.Do("commit { inode: $0 blobs { id: $1 size: 999999 } extents { length: 5 blob: $1 } }",
             other, late);
  EXPECT_THAT(counts(), ElementsAre(2, 2, 0, proto::ClusterStatus::DEGRADED));
  client_.Do("report_bad_chunk { blob: $0 target: $1 }", blob.id(), blob.targets(1));
  EXPECT_THAT(counts(), ElementsAre(2, 1, 1, proto::ClusterStatus::UNAVAILABLE));
  Empty(other);
  EXPECT_THAT(counts(), ElementsAre(1, 0, 1, proto::ClusterStatus::UNAVAILABLE));

  metad_.Restart();
  ASSERT_EQ(client_.Reconnect(), 0);
  EXPECT_THAT(counts(), ElementsAre(1, 1, 0, proto::ClusterStatus::DEGRADED));
  Empty(file_);
  client_.Do("report_bad_chunk { blob: $0 target: $1 }", blob.id(), blob.targets(1));
  EXPECT_THAT(counts(), ElementsAre(0, 0, 0, proto::ClusterStatus::OK));
}

TEST_F(TargetsTest, ManyBlobsAreCountedInSteps) {
  constexpr uint64_t kBlobs = 70 * 1024;
  Batch batch;
  auto blob =
      Parse<proto::StoredBlob>("record { size: 1 chunk_size: 65536 copies: 2 targets: [1, 2] }");
  for (uint64_t id = 1; id <= kBlobs; ++id) {
    blob.mutable_record()->set_id(id);
    batch.push_back({.key = Key(Table::kBlobs, id), .value = blob.SerializeAsString()});
  }
  ASSERT_OK(metad_.journal().Append(batch));
  Report(1, "stopping: true");
  EXPECT_THAT(metad_.Status().warnings(), Contains(HasSubstr("still being counted")));
  while (metad_.core().tables().blobs.census().Continue().value()) {
  }
  EXPECT_EQ(metad_.Status().degraded_blobs(), kBlobs);

  for (Write& write : batch) write.value.reset();
  ASSERT_OK(metad_.journal().Append(batch));
}

}  // namespace
}  // namespace millrace::metad
