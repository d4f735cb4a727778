#include "common/stripes.h"

#include <random>
#include <set>
#include <vector>

#include "common/erasure_code.h"
#include "common/testing.h"

namespace millrace {
namespace {

std::vector<Stripes> EveryCut(uint64_t size) {
  std::vector<Stripes> cuts;
  for (uint32_t chunk_size = kMinChunkSize; chunk_size <= kMaxChunkSize; chunk_size *= 2) {
    cuts.push_back({size, chunk_size});
    for (uint32_t k = kMinDataShards; k <= kMaxDataShards; ++k) {
      for (uint32_t m = 1; m < kMaxCopies; ++m) cuts.push_back({size, chunk_size, k, m});
    }
  }
  return cuts;
}

TEST(Stripes, AgreeWithDealingOutTheBytes) {
  std::mt19937_64 random(1);
  for (Stripes stripes : EveryCut(0)) {
    stripes.size =
        std::min(kMaxBlobSize, (random() % 60 * stripes.chunk_size) +
                                   (random() % 3 == 0 ? 0 : random() % stripes.chunk_size));
    if (random() % 2 == 0) stripes = stripes.Renumbered();
    ASSERT_TRUE(stripes.IsValid());
    uint32_t chunk = stripes.first_chunk;
    uint32_t piece = 0;
    for (uint64_t left = stripes.size; left > 0;) {
      const uint64_t longest = std::min<uint64_t>(left, stripes.chunk_size);
      for (uint32_t shard = 0; shard < stripes.stripe_chunks(); ++shard, ++chunk) {
        uint64_t length = longest;
        if (shard < std::max(stripes.data_shards, 1U)) {
          ASSERT_EQ(stripes.ChunkOfPiece(piece++), chunk);
          left -= length = std::min<uint64_t>(left, stripes.chunk_size);
        }
        ASSERT_EQ(stripes.ShardOf(chunk), shard);
        ASSERT_EQ(stripes.LengthOf(chunk), length);
      }
    }
    ASSERT_EQ(stripes.end_chunk(), chunk);
    ASSERT_EQ(stripes.LengthOf(chunk), 0);
    ASSERT_EQ(stripes.LengthOf(stripes.first_chunk - 1), 0);
  }
}

TEST(Stripes, EachCutHasNumbersOfItsOwnThatLeadBackToIt) {
  std::set<uint32_t> firsts = {0};
  for (const Stripes& written : EveryCut(kMaxBlobSize)) {
    const Stripes cut = written.Renumbered();
    ASSERT_LE(written.end_chunk(), Stripes::kNumbersPerCut);
    ASSERT_EQ(cut.first_chunk % Stripes::kNumbersPerCut, 0);
    ASSERT_TRUE(firsts.insert(cut.first_chunk).second);
    ASSERT_LE(cut.end_chunk(), kChunkNumbers);
    ASSERT_EQ(cut.Renumbered(), cut);
    ASSERT_EQ(Stripes::OfRenumbered(cut.first_chunk, cut.size), cut);
    ASSERT_EQ(Stripes::OfRenumbered(cut.end_chunk() - 1, cut.size), cut);
  }
  // These numbers are on people's drives.
  EXPECT_EQ((Stripes{1, kMiB, 4, 2}.Renumbered().first_chunk), 549U << 16);
}

TEST(Stripes, NonsenseIsInvalid) {
  for (const Stripes& stripes : std::vector<Stripes>{{kMaxBlobSize + 1, kMiB},
                                                     {1, 0},
                                                     {1, 3 * kMiB},
                                                     {1, kMiB, 0, 1},
                                                     {1, kMiB, 1, 1},
                                                     {1, kMiB, 4, 0},
                                                     {1, kMiB, kMaxDataShards + 1, 1},
                                                     {1, kMiB, 4, kMaxCopies},
                                                     {1, kMiB, 4, 2, Stripes::kNumbersPerCut}}) {
    EXPECT_FALSE(stripes.IsValid());
  }
  EXPECT_FALSE(Stripes::OfRenumbered(7, 1).IsValid());
}

TEST(ErasureCode, ParsesWithinItsLimits) {
  EXPECT_EQ(ErasureCode::Parse("4+2").value(), (ErasureCode{4, 2}));
  for (const char* text : {"2+1", "24+7"})
    EXPECT_EQ(ErasureCode::Parse(text).value().ToString(), text);
  for (const char* text :
       {"", "4", "4+", "+2", "1+1", "25+1", "4+0", "4+8", "4+-2", "4+2+1", "k+m", "4294967300+2"}) {
    EXPECT_THAT(ErasureCode::Parse(text), FailsSaying(EINVAL, "K from 2 to 24")) << text;
  }
}

}  // namespace
}  // namespace millrace
