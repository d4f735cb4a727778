// Tiering as a whole: on an old store, and with all of its steps at random.

#include <functional>
#include <random>
#include <vector>

#include "metad/tiers/tier_fixture.h"

namespace millrace::metad {
namespace {

TEST_F(TieringTest, AnOldStoreNeverDeletesAnUploadThatMayHaveSucceeded) {
  const uint64_t blob = Write(kChunk);
  Order({blob}, tier_);
  const auto [worker, order] = AwaitUpload();
  // So it went on, in the time that this store knows nothing of.
  bucket_.insert(order.object());
  for (auto& [id, drive] : drives_) drive.chunks.clear();
  FallBehind();
  Live();
  EXPECT_EQ(Request("move { tier: $0 }", tier_).error().code(), EBUSY);
  Accept();
  Live();
  ASSERT_TRUE(bucket_.contains(order.object()));
  EXPECT_EQ(Adopt(order.object(), blob), 0) << "its chunks are not known to be missing";
  for (const uint32_t target : TargetSet{1, 2, 3}) {
    Administer(absl::Substitute("mend { bad_copies { blob: $0 target: $1 } }", blob, target));
  }
  EXPECT_EQ(Adopt(order.object(), blob), 1);
  ExpectTidy();
}

TEST_F(TieringTest, AnyOrderOfStepsLosesAndLeaksNothing) {
  const std::vector<uint64_t> places = {0, tier_, AddTier("colder")};
  const std::vector<std::string_view> layouts = {kTwoCopies, "copies: 3 chunk_size: 131072",
                                                 "copies: 2 data_shards: 2 chunk_size: 65536"};
  std::mt19937 random(1);
  const auto pick = [&](const auto& items) { return items[random() % items.size()]; };
  const auto target = [&] { return 1 + static_cast<uint32_t>(random() % 3); };
  Blobs blobs = {Write(kChunk)};
  const std::vector<std::function<void()>> steps = {
      [&] { blobs.push_back(Write(1 + (random() % (5 * kChunk)), pick(layouts))); },
      [&] {
        if (blobs.size() < 8) return;
        std::swap(blobs[random() % blobs.size()], blobs.back());
        Release(blobs.back());
        blobs.pop_back();
      },
      [&] { Order({pick(blobs), pick(blobs)}, pick(places)); },
      [&] { Apply(pick(blobs), pick(layouts)); },
      [&] { is_down_ = random() % 4 == 0; },
      [&] { Tick(); },
      [&] { Live(1); },
      [&] { WorkAll(target()); },
      [&] { WorkAll(target()); },
      [&] { Sweep(target()); },
      [&] { drives_[target()].news.Clear(); },
      [&] {
        if (random() % 8 == 0) Restart(0);
      },
  };
  size_t most_objects = 0;
  for (int step = 0; step < 1000 && !HasFailure(); ++step) {
    pick(steps)();
    most_objects = std::max(most_objects, ExpectNothingLost().size());
  }
  EXPECT_GE(most_objects, 3);
  is_down_ = false;
  Live(20);
  ExpectTidy();
}

}  // namespace
}  // namespace millrace::metad
