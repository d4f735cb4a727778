#include "blob/blob.h"

#include <algorithm>
#include <random>
#include <vector>

#include "common/limits.h"
#include "common/testing.h"
#include "proto/types.pb.h"

namespace millrace::blob {
namespace {

TEST(Blob, SplitsIntoTheFewestWholeFramesThatHoldTheRange) {
  std::mt19937_64 random(1);
  for (int round = 0; round < 5000; ++round) {
    const Blob blob{.size = 1 + (random() % kMaxBlobSize >> random() % 20),
                    .chunk_size = kMinChunkSize << random() % 7};
    uint64_t at = random() % blob.size;
    if (round % 4 == 0) at = RoundDown(at, kFrameSize);
    const uint64_t end = std::min(blob.size, at + (random() % (8 * kMiB) >> random() % 24));
    for (const ChunkPart& part : blob.Split(at, end - at)) {
      const uint64_t chunk_start = uint64_t{part.chunk} * blob.chunk_size;
      const uint64_t stop = std::min(end, chunk_start + blob.chunk_size);
      ASSERT_EQ(part.chunk, at / blob.chunk_size);
      ASSERT_EQ(chunk_start + part.offset, at / kFrameSize * kFrameSize);
      ASSERT_EQ(chunk_start + part.offset + part.length,
                std::min(blob.size, (((stop - 1) / kFrameSize) + 1) * kFrameSize));
      ASSERT_EQ(part.skip, at % kFrameSize);
      ASSERT_EQ(part.take, stop - at);
      at = stop;
    }
    ASSERT_EQ(at, end);
  }
}

TEST(Blob, RefusesMalformedRecords) {
  using Record = proto::BlobRecord;
  Record good;
  good.set_id(1);
  good.set_chunk_size(kMinChunkSize);
  good.set_copies(2);
  for (const int target : {1, 2, 3, 4, 5, 6}) good.add_targets(target);
  ASSERT_OK_AND_ASSIGN(const Blob blob, Blob::FromProto(good));
  EXPECT_TRUE(std::ranges::equal(blob.TargetsOf(4), std::vector{TargetId(3), TargetId(4)}));

  const std::vector<void (*)(Record&)> damages = {
      [](Record& record) { record.set_id(0); },
      [](Record& record) { record.set_size(kMaxBlobSize + 1); },
      [](Record& record) { record.set_chunk_size(0); },
      [](Record& record) { record.set_chunk_size(3 * kMinChunkSize); },
      [](Record& record) { record.set_chunk_size(2 * kMaxChunkSize); },
      [](Record& record) { record.set_copies(0); },
      [](Record& record) { record.set_copies(4); },
      [](Record& record) { record.clear_targets(); }};
  for (const auto damage : damages) {
    Record bad = good;
    damage(bad);
    EXPECT_THAT(Blob::FromProto(bad), FailsWith(EIO));
  }
}

}  // namespace
}  // namespace millrace::blob
