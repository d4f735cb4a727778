#include "metad/targets/target_fixture.h"

namespace millrace::metad {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;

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
