#include "metad/tiers/tier_fixture.h"

namespace millrace::metad {
namespace {

using testing::IsEmpty;

TEST_F(TieringTest, APolicyOffloadsOnlyWhatIsIdleAndRecallsWhatIsRead) {
  const uint64_t idle = Write(kChunk);
  const uint64_t busy = Write(kChunk);
  SetPolicy(1, 8);
  Live(7);
  EXPECT_FALSE(IsOffloaded(idle));
  NewsOf(2).add_read(busy);
  Restart(0);
  Live(7);
  EXPECT_TRUE(IsOffloaded(idle));
  EXPECT_FALSE(IsOffloaded(busy));

  const uint64_t object = RecordOf(idle).tier().object();
  NewsOf(3).add_read(idle);
  Live(3);
  EXPECT_FALSE(IsOffloaded(idle));
  *NewsOf(1).add_fetched() = Parse<proto::BlobInObject>("blob: $0 object: $1", idle, object);
  EXPECT_EQ(Hear(1).departed_size(), 1);
}

TEST_F(TieringTest, AReadDuringThePolicysUploadKeepsTheBlob) {
  const uint64_t blob = Write(kChunk);
  SetPolicy(1, 5);
  const auto [worker, order] = AwaitUpload();
  Put(worker, order);
  NewsOf(worker).add_read(blob);
  Live(3);
  EXPECT_EQ(RecordOf(blob).generation(), 1);
  EXPECT_THAT(bucket_, IsEmpty());
}

TEST_F(TieringTest, APolicyRecallsNothingOntoCrowdedDrivesButACommandDoes) {
  const uint64_t blob = Offloaded(kChunk);
  const auto live_crowded = [&] {
    for (int tick = 0; tick < 12; ++tick) {
      for (const auto& [id, drive] : drives_) {
        drives_[id].news.set_used_bytes(TestMetad::HeartbeatOf(id).capacity_bytes() / 10 * 9);
        Hear(id);
        WorkAll(id);
      }
      Plan();
    }
  };
  SetPolicy(1, 1000);
  Live(1);
  NewsOf(3).add_read(blob);
  live_crowded();
  EXPECT_TRUE(IsOffloaded(blob));
  EXPECT_EQ(CountKeys(metad_.view(), Table::kConversions), 0);
  Order({blob}, 0);
  live_crowded();
  EXPECT_FALSE(IsOffloaded(blob));
}

TEST_F(TieringTest, WhatAPolicyHasQueuedEndsWithIt) {
  const uint64_t blob = Write(kChunk);
  SetPolicy(1, 1);
  AwaitUpload();
  EXPECT_FALSE(Request("set_policy { inode: 1 }").has_error());
  ExpectTidy();
  EXPECT_FALSE(IsOffloaded(blob));
}

TEST_F(TieringTest, APolicyFurtherDownRulesAndEndsWithItsDirectory) {
  const uint64_t outer = Write(kChunk);
  const uint64_t directory = client_.MakeDirectory(1, "kept");
  const uint64_t below = client_.MakeDirectory(directory, "below");
  proto::BlobRecord inner = client_.AppendBlob(client_.MakeFile(below, "file"), 100);
  const uint64_t doomed = client_.MakeDirectory(1, "doomed");
  Store(RecordOf(inner.id()));
  SetPolicy(1, 1);
  SetPolicy(directory, 1000);
  SetPolicy(doomed, 1);
  client_.Do("remove { directory: 1 name: 'doomed' is_directory: true }");
  Live(8);
  EXPECT_TRUE(IsOffloaded(outer));
  EXPECT_FALSE(IsOffloaded(inner.id()));
  EXPECT_EQ(CountKeys(metad_.view(), Table::kPolicies), 2);
}

}  // namespace
}  // namespace millrace::metad
