// What is moved, where to, and when.

#include <algorithm>
#include <cstdint>
#include <ranges>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "common/stripes.h"
#include "metad/healing/model_cluster.h"

namespace millrace::metad {
namespace {

using HealerTest = ModelCluster;
using testing::Contains;
using testing::HasSubstr;

TEST_F(HealerTest, ASilentTargetIsRepairedAfterTheDelayUnlessItsHostIsPaused) {
  const uint64_t blob = Write(kChunk);
  const uint32_t silent = RecordOf(blob).targets(0);
  drives_[silent].up = false;
  Pass(absl::Minutes(9));
  Settle();
  EXPECT_EQ(metad_.Status().degraded_blobs(), 1);
  ASSERT_FALSE(Administer(absl::StrCat("pause_host { host: 'host-", silent, "' seconds: 120 }"))
                   .has_error());
  Pass(absl::Seconds(100));
  Settle();
  EXPECT_EQ(metad_.Status().degraded_blobs(), 1);
  EXPECT_THAT(metad_.Status().problems(), testing::IsEmpty());
  Pass(absl::Seconds(30));
  Settle();
  EXPECT_FALSE(Names(RecordOf(blob), silent));
  drives_[silent].up = true;
  ExpectWhole();
}

TEST_F(HealerTest, TheLeastRedundantGoFirstAndAllTargetsShareTheWork) {
  for (int i = 0; i < 3; ++i) AddTarget();
  Settle();
  std::vector<uint64_t> fragile;
  for (int i = 0; i < 18; ++i) Write(kChunk, "copies: 3 chunk_size: 65536");
  for (int i = 0; i < 18; ++i) fragile.push_back(Write(kChunk));
  Destroy(1);
  Plan();
  Plan();
  TargetSet workers;
  for (auto& [id, drive] : drives_) {
    Beat(id);
    for (const proto::MoveOrder& order : drive.told.moves()) {
      EXPECT_THAT(fragile, Contains(order.from().id()));
      EXPECT_EQ(drive.told.move_percent(), 100);
      workers.insert(id);
    }
  }
  EXPECT_GE(workers.size(), 4);
  EXPECT_EQ(metad_.Status().work().repair_blobs(), metad_.Status().degraded_blobs());
  const uint32_t worker = *workers.begin();
  drives_[worker].news.set_serves_clients(true);
  Beat(worker);
  EXPECT_LT(drives_[worker].told.move_percent(), 50);
  ExpectWhole();
}

TEST_F(HealerTest, RepairsAndRebalancingKeepCopiesOnDistinctHosts) {
  std::vector<uint64_t> blobs(30);
  for (uint64_t& blob : blobs) blob = Write(3 * kChunk);
  const uint32_t second = AddTarget("host-1");
  ExpectWhole();
  const auto [fewest, most] =
      std::ranges::minmax(drives_ | std::views::transform([](const auto& drive) {
                            return drive.second.chunks.size();
                          }));
  EXPECT_LE(most - fewest, 3);
  Destroy(2);
  ExpectWhole();
  for (const uint64_t blob : blobs) {
    const proto::BlobRecord record = RecordOf(blob);
    for (uint32_t column = 0; column < ColumnCount(record); ++column) {
      EXPECT_THAT(TargetsOfColumn(record, column),
                  testing::UnorderedElementsAre(3, testing::AnyOf(1, second)));
    }
  }
}

TEST_F(HealerTest, ABadCopyIsRewrittenAndOneThatCannotBeGoesElsewhere) {
  const uint64_t blob = Write(kChunk);
  const uint32_t target = RecordOf(blob).targets(0);
  drives_[target].chunks.clear();
  client_.Do("report_bad_chunk { blob: $0 target: $1 }", blob, target);
  ExpectWhole();
  EXPECT_TRUE(Names(RecordOf(blob), target));

  client_.Do("report_bad_chunk { blob: $0 target: $1 }", blob, target);
  const auto [worker, order] = AwaitMove();
  *drives_[worker].news.add_moved() = Parse<proto::MoveResult>(
      "blob: $0 generation: $1 error { code: 5 }", blob, order.to().generation());
  Beat(worker);
  ExpectWhole();
  EXPECT_FALSE(Names(RecordOf(blob), target));
}

TEST_F(HealerTest, BlobsThatCannotBeMendedLeaveRoomForOneThatCan) {
  constexpr uint32_t kChunks = 1024;
  for (int i = 0; i < 16; ++i) {
    const proto::BlobRecord lost =
        RecordOf(Write(kChunks * kChunk, "copies: 1 stripe_width: 1 chunk_size: 65536"));
    std::string copies;
    for (uint32_t chunk = 0; chunk < kChunks; ++chunk) {
      absl::SubstituteAndAppend(&copies, "bad_copies { blob: $0 chunk: $1 target: $2 }", lost.id(),
                                chunk, lost.targets(0));
    }
    ASSERT_FALSE(Administer("mend {" + copies + "}").has_error());
  }
  ASSERT_EQ(metad_.Status().lost_blobs(), 16);
  const proto::BlobRecord rotten = RecordOf(Write(kChunk));
  client_.Do("report_bad_chunk { blob: $0 target: $1 }", rotten.id(), rotten.targets(0));
  EXPECT_EQ(metad_.Status().degraded_blobs(), 1);
}

TEST_F(HealerTest, ADriveThatKeepsFailingIsALastResort) {
  for (const absl::Duration wait : {absl::Minutes(61), absl::Minutes(1), absl::ZeroDuration()}) {
    EXPECT_FALSE(metad_.Status().targets(0).failing());
    drives_[1].news.set_drive_errors(TargetTable::kFailingErrors / 2);
    Beat(1);
    Pass(wait);
  }
  EXPECT_THAT(metad_.Status().problems(), Contains(HasSubstr("keeps failing")));
  EXPECT_FALSE(Names(client_.Allocate(2), 1));
  EXPECT_TRUE(Names(client_.Allocate(3), 1));
  ASSERT_EQ(Change(1, "REOPEN"), 0);
  EXPECT_TRUE(Names(client_.Allocate(2), 1));
}

TEST_F(HealerTest, WhatCannotBeRepairedIsReportedUntilATargetJoins) {
  Write(5 * kChunk, "copies: 2 data_shards: 2 chunk_size: 65536");
  EXPECT_EQ(Change(1, "DRAIN"), EBUSY);
  Destroy(1);
  Settle();
  EXPECT_EQ(metad_.Status().work().stuck_blobs(), 1);
  EXPECT_THAT(metad_.Status().problems(), Contains(HasSubstr("add targets")));
  AddTarget();
  ExpectWhole();
  EXPECT_EQ(metad_.Status().health(), proto::ClusterStatus::OK);
}

TEST_F(HealerTest, ABlobIsNeverMadeToSurviveLessThanAnyOfItsFilesWants) {
  const uint64_t blob = Write(3 * kChunk);
  const uint64_t file =
      client_.Do("lookup { directory: 1 name: '$0' }", blob).node().attr().inode();
  client_.Do("copy_range { from_inode: $0 to_inode: $1 length: 1 }", file,
             client_.MakeFile(1, "sharer"));
  Apply(blob, "copies: 1 chunk_size: 65536");
  ExpectWhole();
  EXPECT_EQ(RecordOf(blob).copies(), 2);
  Apply(blob, "copies: 3 chunk_size: 65536");
  ExpectWhole();
  EXPECT_EQ(RecordOf(blob).copies(), 3);
}

}  // namespace

}  // namespace millrace::metad
