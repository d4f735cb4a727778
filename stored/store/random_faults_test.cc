// Random writes and deletes against a model, on a drive whose calls fail at random until its
// power is cut.
#include <random>

#include "stored/testing/store_fixture.h"

namespace millrace::stored {
namespace {

constexpr uint64_t kBlobs = 12;
constexpr uint32_t kChunks = 4;

class RandomFaultsTest : public StoreFixture, public testing::WithParamInterface<uint64_t> {
 protected:
  enum class Fate : uint8_t { kAbsent, kPresent, kEither };

  static std::string BytesOf(const ChunkKey& key) {
    const uint64_t seed = (key.blob.value() * kChunks) + key.chunk;
    return Noise(seed, 1 + (seed * 7919 % 40'000));
  }

  void WriteSome() {
    std::vector<std::pair<ChunkKey, std::future<absl::Status>>> puts;
    for (uint64_t count = 1 + (random_() % 4); count > 0; --count) {
      const ChunkKey key = Key(1 + (random_() % kBlobs), random_() % kChunks);
      puts.emplace_back(key, StartPut(key, BytesOf(key)));
    }
    for (auto& [key, put] : puts) {
      if (put.get().ok()) {
        model_[key] = Fate::kPresent;
      } else if (model_[key] == Fate::kAbsent) {
        model_[key] = Fate::kEither;
      }
    }
  }

  void DeleteSome() {
    const DeleteOrder order = {.blob = BlobId(1 + (random_() % kBlobs)),
                               .generation = 1,
                               .first_chunk = static_cast<uint32_t>(random_() % kChunks)};
    const bool done = store_->Delete({&order, 1}).ok();
    for (uint32_t chunk = order.first_chunk; chunk < kChunks; ++chunk) {
      Fate& fate = model_[Key(order.blob.value(), chunk)];
      fate = done || fate == Fate::kAbsent ? Fate::kAbsent : Fate::kEither;
    }
    if (random_() % 2 == 0) store_->Reclaim().IgnoreError();
  }

  void ExpectTheModel() {
    uint64_t bytes = 0;
    for (auto& [key, fate] : model_) {
      if (fate == Fate::kEither) fate = Has(key) ? Fate::kPresent : Fate::kAbsent;
      if (fate == Fate::kAbsent) {
        EXPECT_THAT(Get(key), FailsWith(ENOENT));
        continue;
      }
      EXPECT_THAT(Get(key), Holds(BytesOf(key)));
      bytes += RoundUp(BytesOf(key).size(), kBlockSize);
    }
    EXPECT_EQ(used_bytes(), bytes);
    EXPECT_EQ(simulated_.allocated_bytes(), bytes);
  }

  std::mt19937_64 random_{GetParam()};
  std::map<ChunkKey, Fate> model_;
};

TEST_P(RandomFaultsTest, KeepsWhatWasAcknowledgedAndLeaksNothing) {
  options_.container_size = 256 * kKiB;
  ASSERT_OK(Open());
  for (int life = 0; life < 12; ++life) {
    constexpr std::array kFallible = {Call::kCreate, Call::kPreallocate, Call::kWrite,
                                      Call::kSync,   Call::kPunch,       Call::kIndexWrite,
                                      Call::kRemove, Call::kIndexSync,   Call::kTruncate};
    faults_.CutPowerAfter(static_cast<int>(random_() % 80));
    for (int step = 0; step < 25; ++step) {
      if (random_() % 10 == 0) {
        const Call call = kFallible[random_() % kFallible.size()];
        faults_.Fail(call, random_() % 2 == 0 ? EIO : ENOSPC);
      }
      random_() % 3 == 0 ? DeleteSome() : WriteSome();
    }
    faults_.CutPowerAfter(0);
    Close();
    simulated_.LosePower(random_());
    faults_.Clear();
    ASSERT_OK(Open());
    ExpectTheModel();
  }
}

INSTANTIATE_TEST_SUITE_P(Seeds, RandomFaultsTest, testing::Range<uint64_t>(1, 9));

}  // namespace
}  // namespace millrace::stored
