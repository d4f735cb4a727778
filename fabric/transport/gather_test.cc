#include "fabric/transport/gather.h"

#include <array>
#include <random>
#include <vector>

#include "common/testing.h"
#include "fabric/buffer_pool.h"

namespace millrace::fabric {
namespace {

TEST(GatherTest, JoinsNeighbours) {
  const std::shared_ptr<Buffer> buffer = std::make_shared<BufferPool>()->Allocate(4096).value();
  std::vector<Exchange::Transfer> transfers;
  for (size_t i = 0; i < 100; ++i) transfers.push_back({{buffer, i * 10, 10}, 7 + i * 10});
  std::span<const Exchange::Transfer> rest = transfers;
  EXPECT_EQ(Gather(rest, {1, 1}).bytes, 1000);
  EXPECT_TRUE(rest.empty());
}

TEST(GatherTest, MovesTheSameBytesWithinTheLimits) {
  using Moves = std::vector<std::pair<const char*, size_t>>;
  const auto pool = std::make_shared<BufferPool>();
  const std::array buffers = {pool->Allocate(4096).value(), pool->Allocate(4096).value()};
  std::mt19937_64 random(2);
  for (int round = 0; round < 500; ++round) {
    std::vector<Exchange::Transfer> transfers;
    Moves expected;
    for (size_t i = 0, local = 0, remote = 0; i < 30; ++i) {
      local += random() % 2;
      remote += random() % 2;
      const Slice slice{buffers[random() % 4 / 3], local, 1 + random() % 5};
      transfers.push_back({slice, remote});
      for (const char& byte : slice.bytes()) expected.emplace_back(&byte, remote++);
      local += slice.length;
    }

    const GatherLimits limits{1 + random() % kMaxPieces, 1 + random() % kMaxPieces};
    Moves actual;
    for (std::span<const Exchange::Transfer> rest = transfers; !rest.empty();) {
      const Batch batch = Gather(rest, limits);
      ASSERT_LE(batch.local.size(), limits.local_pieces);
      ASSERT_LE(batch.remote.size(), limits.remote_pieces);
      size_t next = actual.size();
      for (const Slice& slice : batch.local) {
        for (const char& byte : slice.bytes()) actual.emplace_back(&byte, 0);
      }
      ASSERT_EQ(actual.size() - next, batch.bytes);
      for (const auto [offset, length] : batch.remote) {
        for (size_t i = 0; i < length; ++i) actual.at(next++).second = offset + i;
      }
    }
    ASSERT_TRUE(actual == expected) << "round " << round;
  }
}

}  // namespace
}  // namespace millrace::fabric
