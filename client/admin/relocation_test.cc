#include "client/admin/relocation.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>
#include <random>
#include <vector>

#include "common/stripes.h"

namespace millrace::admin {
namespace {

constexpr uint32_t kTargets = 9;

proto::BlobRecord RandomBlob(std::mt19937& random, uint64_t size, bool cut_anew) {
  const bool coded = random() % 2 == 0;
  Stripes stripes{.size = size, .chunk_size = kMinChunkSize << (random() % 3)};
  if (coded) stripes.data_shards = 2 + (random() % 3);
  if (coded) stripes.parity_shards = 1 + (random() % 3);
  proto::BlobRecord blob;
  blob.set_id(7);
  blob.set_size(size);
  blob.set_generation(cut_anew ? 5 : 1);
  blob.set_chunk_size(stripes.chunk_size);
  blob.set_data_shards(stripes.data_shards);
  blob.set_parity_shards(stripes.parity_shards);
  blob.set_first_chunk(cut_anew ? stripes.Renumbered().first_chunk : 0);
  blob.set_copies(coded ? 1 : 1 + (random() % 3));
  std::vector<uint32_t> targets(kTargets);
  std::iota(targets.begin(), targets.end(), 1);
  for (uint32_t columns = coded ? 1 : 1 + (random() % 6); columns > 0; --columns) {
    std::ranges::shuffle(targets, random);
    const uint32_t count = coded ? stripes.stripe_chunks() : blob.copies();
    blob.mutable_targets()->Add(targets.begin(), targets.begin() + count);
  }
  return blob;
}

Holdings HoldingsOf(const proto::BlobRecord& blob) {
  Holdings holdings;
  for (uint32_t target = 1; target <= kTargets; ++target) holdings[target] = {};
  const Stripes stripes = Stripes::Of(blob);
  for (uint32_t chunk = stripes.first_chunk; chunk < stripes.end_chunk(); ++chunk) {
    if (stripes.LengthOf(chunk) == 0) continue;
    for (const uint32_t target : TargetsOfChunk(blob, chunk)) {
      holdings[target].chunks.insert(chunk);
      holdings[target].generation = blob.generation();
    }
  }
  return holdings;
}

void ExpectNamesEveryChunk(const proto::BlobRecord& blob, const Holdings& holdings) {
  Holdings named = HoldingsOf(blob);
  for (const auto& [target, holding] : holdings) {
    EXPECT_TRUE(std::ranges::includes(named[target].chunks, holding.chunks)) << target;
  }
}

TEST(Relocate, FindsABlobThatWasCutAnew) {
  for (int seed = 0; seed < 300; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    const uint64_t size = 1 + (random() % kMiB);
    const proto::BlobRecord old = RandomBlob(random, size, /*cut_anew=*/false);
    const proto::BlobRecord now = RandomBlob(random, size, /*cut_anew=*/true);
    const proto::BlobRecord found = Relocate(old, HoldingsOf(now)).value_or(old);
    EXPECT_EQ(Stripes::Of(found), Stripes::Of(now));
    EXPECT_EQ(found.generation(), now.generation());
    EXPECT_GE(LossesSurvived(found), found.data_shards() != 0 ? 1 : LossesSurvived(old));
    ExpectNamesEveryChunk(found, HoldingsOf(now));
  }
}

TEST(Relocate, FindsABlobThatWasMoved) {
  for (int seed = 0; seed < 300; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    const proto::BlobRecord old = RandomBlob(random, 1 + (random() % kMiB), /*cut_anew=*/false);
    proto::BlobRecord now = old;
    for (uint32_t& target : *now.mutable_targets()) target = 1 + (target % kTargets);
    const proto::BlobRecord found = Relocate(old, HoldingsOf(now)).value_or(old);
    EXPECT_EQ(found.copies(), old.copies());
    ExpectNamesEveryChunk(found, HoldingsOf(now));
  }
}

TEST(Relocate, LeavesARecordThatNothingBeats) {
  for (int seed = 0; seed < 300; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    const proto::BlobRecord old = RandomBlob(random, 1 + (random() % kMiB), seed % 2 == 0);
    Holdings holdings = HoldingsOf(old);
    EXPECT_FALSE(Relocate(old, holdings));
    holdings.erase(old.targets(0));  // It does not answer.
    EXPECT_FALSE(Relocate(old, holdings));
    for (auto& [target, holding] : holdings) holding = {};  // The file has been deleted.
    EXPECT_FALSE(Relocate(old, holdings));
  }
}

}  // namespace
}  // namespace millrace::admin
