// What to read ahead, and what to compact.

#include <algorithm>
#include <random>

#include "client/files/compaction_plan.h"
#include "client/files/read_pattern.h"
#include "common/testing.h"

namespace millrace::client {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

constexpr uint64_t kRead = 128 * kKiB;
constexpr uint64_t kWindow = 8 * kMiB;

class ReadPatternTest : public testing::Test {
 protected:
  ReadPattern::Advice Read(uint64_t offset, uint64_t limit = kMaxFileSize) {
    return pattern_.Note(offset, offset + kRead, limit, kWindow);
  }

  ReadPattern pattern_;
};

TEST_F(ReadPatternTest, InterleavedStreamsAreEachAdvisedEveryByteOnceWithinTheWindow) {
  std::mt19937_64 random(1);
  std::array<uint64_t, 8> next{};
  std::array<uint64_t, 8> advised{};
  for (int round = 0; round < 4000; ++round) {
    const size_t stream = random() % next.size();
    const uint64_t base = stream * kGiB;
    const ReadPattern::Advice advice = Read(base + next[stream]);
    next[stream] += kRead;
    if (advice.begin == advice.end) continue;
    ASSERT_EQ(advice.begin - base, advised[stream] == 0 ? next[stream] : advised[stream]);
    advised[stream] = advice.end - base;
    ASSERT_LE(advised[stream] - next[stream], std::min(kWindow, 2 * next[stream]) + advice.unit);
  }
  for (size_t i = 0; i < next.size(); ++i) EXPECT_GE(advised[i], next[i] + kWindow);
}

TEST_F(ReadPatternTest, RandomAndRepeatedReadsWasteNothing) {
  std::mt19937_64 random(1);
  for (int round = 0; round < 1000; ++round) {
    const uint64_t offset = random() % (1024 * kGiB);
    ASSERT_EQ(Read(offset).end, 0);
    ASSERT_EQ(Read(offset).end, 0);
  }
}

TEST_F(ReadPatternTest, AStreamSurvivesReadsThatArriveOutOfOrder) {
  uint64_t advised = 0;
  for (uint64_t i = 0; i < 200; ++i) {
    const ReadPattern::Advice advice = Read((i < 8 ? i : i ^ 3) * kRead);
    if (advice.begin == advice.end) continue;
    ASSERT_GE(advice.begin, advised);
    advised = advice.end;
  }
  EXPECT_GE(advised, (200 * kRead) + kWindow);
}

TEST_F(ReadPatternTest, AdviceStopsAtTheLimitAndIsRepeatedOnceForgotten) {
  constexpr uint64_t kLimit = (4 * kRead) + 1;
  Read(0, kLimit);
  EXPECT_EQ(Read(kRead, kLimit).end, kLimit);
  EXPECT_EQ(Read(2 * kRead, kLimit).end, 0);
  pattern_.ForgetAdvice();
  EXPECT_EQ(Read(3 * kRead, kLimit).begin, 4 * kRead);
  EXPECT_EQ(pattern_.Note(4 * kRead, 5 * kRead, kGiB, /*max_window=*/0).end, 0);
}

class CompactionPlanTest : public testing::Test {
 protected:
  std::shared_ptr<blob::Blob> NewBlob(uint64_t size) {
    return std::make_shared<blob::Blob>(
        blob::Blob{.id = BlobId(++last_blob_), .size = size, .plain_size = size});
  }

  // Each extent gets a blob of its own, with `dead` more bytes than it uses.
  void Add(size_t count, uint64_t length, uint64_t dead = 0) {
    for (size_t i = 0; i < count; ++i, end_ += length) {
      map_.extents.push_back({.offset = end_, .length = length, .blob = NewBlob(length + dead)});
    }
  }

  std::vector<Rewrite> Plan() const {
    absl::flat_hash_map<BlobId, uint64_t> live;
    for (const Extent& extent : map_.extents) live[extent.blob->id] += extent.length;
    return PlanCompaction(map_, live);
  }

  // The rewrites share one new blob, as they do in the compactor.
  void Apply(const std::vector<Rewrite>& plan) {
    const std::shared_ptr<blob::Blob> blob = NewBlob(0);
    for (const Rewrite& rewrite : plan) {
      uint64_t replaced = 0;
      std::erase_if(map_.extents, [&](const Extent& extent) {
        if (extent.offset < rewrite.offset || extent.end() > rewrite.offset + rewrite.length) {
          return false;
        }
        replaced += extent.length;
        return true;
      });
      ASSERT_EQ(replaced, rewrite.length) << "it takes in a hole, or part of an extent";
      map_.extents.push_back({.offset = rewrite.offset, .length = rewrite.length, .blob = blob});
      blob->size += rewrite.length;
    }
    std::ranges::sort(map_.extents, {}, &Extent::offset);
  }

  ExtentMap map_;
  uint64_t end_ = 0;
  uint64_t last_blob_ = 0;
};

TEST_F(CompactionPlanTest, PicksSmallExtentsOnlyWhenEnoughStandInARow) {
  Add(kTooManyFragments - 1, 100);
  EXPECT_THAT(Plan(), IsEmpty());
  Add(1, 100);
  EXPECT_THAT(Plan(), ElementsAre(Rewrite{0, end_}));
}

TEST_F(CompactionPlanTest, HolesAndLargeExtentsEndARowAndAreLeftAlone) {
  Add(kTooManyFragments - 1, 100);
  ++end_;
  Add(kTooManyFragments - 1, 100);
  Add(20, kSmallExtent);
  const uint64_t start = end_;
  Add(kTooManyFragments, 100);
  Add(1, kSmallExtent);
  EXPECT_THAT(Plan(), ElementsAre(Rewrite{start, kTooManyFragments * 100}));
}

TEST_F(CompactionPlanTest, PicksAnExtentOfAnySizeWhoseBlobIsMostlyDeadToEveryHolder) {
  Add(1, kMiB, /*dead=*/kMiB);
  Add(1, kMiB, /*dead=*/kMiB + 1);
  EXPECT_THAT(Plan(), ElementsAre(Rewrite{kMiB, kMiB}));
  EXPECT_THAT(PlanCompaction(map_, {{BlobId(2), 2 * kMiB}}), IsEmpty());
}

TEST_F(CompactionPlanTest, LeavesOffloadedDataInItsTier) {
  Add(1, kMiB, /*dead=*/2 * kMiB);
  const auto offloaded = std::make_shared<blob::Blob>(*map_.extents[0].blob);
  offloaded->tier.emplace();
  map_.extents[0].blob = offloaded;
  EXPECT_THAT(Plan(), IsEmpty());
}

TEST_F(CompactionPlanTest, ComesToAnEndAndKeepsHoles) {
  std::mt19937_64 random(1);
  for (int round = 0; round < 300; ++round) {
    map_ = {};
    for (int i = 0; i < 30; ++i) {
      if (random() % 6 == 0) end_ += 1 + (random() % kMiB);
      Add(1 + (random() % 5), 1 + (random() % kMiB >> random() % 12), random() % 8 == 0 ? kMiB : 0);
    }
    ASSERT_NO_FATAL_FAILURE(Apply(Plan()));
    ASSERT_THAT(Plan(), IsEmpty());
  }
}

}  // namespace
}  // namespace millrace::client
