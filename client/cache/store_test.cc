#include "client/cache/store.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <numeric>
#include <random>
#include <thread>

#include "common/testing.h"

namespace millrace::cache {
namespace {

namespace fs = std::filesystem;

constexpr uint64_t kCapacity = 8 * kMiB;
constexpr uint32_t kSample = 28 * kKiB;
constexpr uint32_t kSamplesInCache = kCapacity / kSample;
constexpr uint32_t kBlobBytes = (2 * kMiB) + 1234;

class StoreTest : public testing::Test {
 protected:
  StoreTest() { Reopen(); }

  fs::path directory() const { return scratch_.path() / "drive" / "cache"; }

  absl::StatusOr<std::unique_ptr<Store>> Open(uint64_t capacity, std::string cluster) {
    return Store::Open({.directory = directory(),
                        .capacity = capacity,
                        .cluster = std::move(cluster),
                        .clock = &clock_});
  }
  void Reopen(uint64_t capacity = kCapacity, std::string cluster = "ours") {
    store_.reset();
    store_ = Open(capacity, std::move(cluster)).value();
  }

  // Each blob is a different stretch of one noise.
  static std::string_view ContentsOf(BlobId blob) {
    static const std::string noise = Noise(1, kBlobBytes + kMiB);
    return std::string_view(noise).substr(blob.value() % kMiB, kBlobBytes);
  }

  bool Hits(const Part& part, const Access& access = {}) {
    const Store::Runs runs = store_->Find(part, access);
    std::string frames(part.frames_end() - part.frames_begin(), '\0');
    const std::unique_ptr<char, decltype(&std::free)> scratch(
        static_cast<char*>(std::aligned_alloc(kFrameSize, Volume::ScratchFor(frames.size()))),
        std::free);
    if (runs.empty() || !store_->Load(part, runs, frames.data(), scratch.get())) return false;
    EXPECT_TRUE(frames.substr(part.offset - part.frames_begin(), part.length) ==
                ContentsOf(part.blob).substr(part.offset, part.length));
    return true;
  }

  absl::Status Put(Part part, const Access& access = {}) {
    part.length = std::min(part.frames_end(), kBlobBytes) - part.frames_begin();
    part.offset = part.frames_begin();
    return store_->Put(part, ContentsOf(part.blob).substr(part.offset, part.length), access);
  }

  bool Read(const Part& part, const Access& access = {}) {
    if (Hits(part, access)) return true;
    Put(part, access).IgnoreError();
    return false;
  }

  static Part Sample(uint32_t dataset, uint32_t index, uint32_t size = kSample) {
    const uint32_t per_blob = kMaxPartBytes / size;
    return {.blob = BlobId((dataset * 10'000) + (index / per_blob)),
            .offset = index % per_blob * size,
            .length = size};
  }

  // Gives the share of hits.
  double Epoch(uint32_t dataset, uint32_t samples, bool shuffled = true, uint32_t size = kSample) {
    std::vector<uint32_t> order(samples);
    std::iota(order.begin(), order.end(), 0);
    if (shuffled) std::ranges::shuffle(order, random_);
    double hits = 0;
    for (const uint32_t index : order) hits += Read(Sample(dataset, index, size)) ? 1 : 0;
    return hits / samples;
  }

  std::vector<fs::path> Files(std::string_view extension) const {
    std::vector<fs::path> files;
    for (const auto& entry : fs::directory_iterator(directory())) {
      if (entry.path().extension() == extension) files.push_back(entry.path());
    }
    return files;
  }

  void DropPages() const {
    for (const fs::path& path : Files(".frames")) {
      const UniqueFd file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
      ASSERT_EQ(fdatasync(file.get()), 0);
      ASSERT_EQ(posix_fadvise(file.get(), 0, 0, POSIX_FADV_DONTNEED), 0);
    }
  }

  uint64_t BytesOnDrive() const {
    uint64_t total = 0;
    for (const std::string_view extension : {".frames", ".index"}) {
      for (const fs::path& file : Files(extension))
        total += RoundUp(fs::file_size(file), kFrameSize);
    }
    return total;
  }

  Part RandomPart(std::mt19937_64& random, uint32_t blobs) const {
    const uint32_t offset = random() % kBlobBytes;
    const uint32_t most = std::min(kBlobBytes - offset, kMaxPartBytes - (offset % kMaxPartBytes));
    return {.blob = BlobId(1 + (random() % blobs)),
            .offset = offset,
            .length = static_cast<uint32_t>(1 + (random() % most >> random() % 10))};
  }

  ScratchDirectory scratch_;
  ManualClock clock_;
  std::mt19937_64 random_{1};
  std::unique_ptr<Store> store_;
};

TEST_F(StoreTest, HasExactlyTheFramesThatWerePutAcrossRestarts) {
  absl::flat_hash_set<std::pair<BlobId, uint32_t>> model;
  for (int step = 0; step < 1500; ++step) {
    const Part part = RandomPart(random_, 3);
    const bool puts = step % 8 == 0;
    bool expected = true;
    for (uint32_t at = part.frames_begin(); at < part.end(); at += kFrameSize) {
      expected &= model.contains({part.blob, at});
      if (puts) model.insert({part.blob, at});
    }
    ASSERT_EQ(Hits(part), expected) << step;
    if (puts) {
      ASSERT_OK(Put(part));
    }
    if (step % 200 == 0) Reopen();
    if (step % 100 == 0) DropPages();
  }
  EXPECT_EQ(store_->stats().used_bytes, BytesOnDrive());
  EXPECT_LT(BytesOnDrive(), model.size() * kFrameSize * 1.05);  // None is there twice.
}

TEST_F(StoreTest, HitsItsShareOfEveryLaterEpoch) {
  for (const uint32_t times : {2, 5}) {
    for (const bool shuffled : {true, false}) {
      for (const uint32_t size : {kSample, 256 * uint32_t{kKiB}}) {
        Reopen(kCapacity, "another");  // This empties it.
        Reopen();
        const uint32_t samples = times * kCapacity / size;
        EXPECT_EQ(Epoch(1, samples, shuffled, size), 0);
        for (int epoch = 2; epoch <= 5; ++epoch) {
          EXPECT_GE(Epoch(1, samples, shuffled, size), 0.9 / times)
              << times << " times the cache, epoch " << epoch << ", samples of " << size;
        }
        EXPECT_LE(BytesOnDrive(), kCapacity);
      }
    }
  }
}

TEST_F(StoreTest, ANewDatasetTakesOverInItsThirdEpoch) {
  Epoch(1, 2 * kSamplesInCache);
  for (int epoch = 1; epoch <= 3; ++epoch) {
    // Every volume has a sample that stays popular.
    for (uint32_t index = 0; index < 2 * kSamplesInCache; index += 40) Hits(Sample(1, index));
    EXPECT_EQ(Epoch(2, kSamplesInCache / 2), 0);
  }
  EXPECT_GE(Epoch(2, kSamplesInCache / 2), 0.9);
  EXPECT_LE(BytesOnDrive(), kCapacity);
}

TEST_F(StoreTest, OnePassEvictsOnlyWhatHasLainForADay) {
  const uint32_t samples = kSamplesInCache * 3 / 4;
  Epoch(1, samples);
  Epoch(2, 3 * kSamplesInCache);
  EXPECT_EQ(Epoch(1, samples), 1);
  clock_.Advance(absl::Hours(25));
  Epoch(3, samples);
  EXPECT_EQ(Epoch(3, samples), 1);
}

TEST_F(StoreTest, WarmingEvictsOthersButNeverItself) {
  Epoch(1, 2 * kSamplesInCache);
  const uint32_t samples = kSamplesInCache * 3 / 4;
  Access warming{.warming_since = store_->BeginWarming()};
  for (uint32_t index = 0; index < samples; ++index) ASSERT_OK(Put(Sample(2, index), warming));
  EXPECT_EQ(Epoch(2, samples), 1);

  warming.warming_since = store_->BeginWarming();
  uint32_t kept = 0;
  while (Hits(Sample(2, kept), warming) || Put(Sample(2, kept), warming).ok()) ++kept;
  EXPECT_THAT(Put(Sample(2, kept), warming), FailsWith(ENOSPC));
  EXPECT_GE(kept, kSamplesInCache * 0.9);
  EXPECT_EQ(Epoch(2, kept), 1);
  EXPECT_LE(BytesOnDrive(), kCapacity);
}

TEST_F(StoreTest, GivesOtherProcessesOnlyWhatTheirGrantsHaveFetched) {
  const Access doubted{.doubted = true};
  const Part first{BlobId(1), 0, kFrameSize, {.begin = 0, .end = 1, .tag = 11}};
  const Part second{BlobId(1), kFrameSize, kFrameSize, {.begin = 1, .end = 2, .tag = 22}};
  const Part other{BlobId(2), 0, kFrameSize, {.begin = 0, .end = 1, .tag = 33}};
  const auto with = [](Part part, Grant grant) { return part.grant = grant, part; };
  const Grant wider{.begin = 0, .end = 2, .tag = 44};
  for (const Part& part : {first, second, other}) ASSERT_OK(Put(part));

  for (int start = 0; start < 2; ++start, Reopen()) {
    EXPECT_TRUE(Hits(second, doubted));
    for (const Grant& grant : {first.grant, wider, Grant(), Grant{1, 2, 23}, Grant{0, 2, 11}}) {
      EXPECT_FALSE(Hits(with(second, grant), doubted));
    }
    EXPECT_FALSE(Hits(with(other, first.grant), doubted));
    EXPECT_TRUE(Hits(with(second, wider)));
  }
  const uint64_t used = store_->stats().used_bytes;
  ASSERT_OK(Put(with(second, wider), doubted));
  EXPECT_EQ(store_->stats().used_bytes, used);
  Reopen();
  EXPECT_TRUE(Hits(with(second, wider), doubted));
}

TEST_F(StoreTest, HasNothingOfAnotherCluster) {
  Epoch(1, 30);
  Reopen(kCapacity, "theirs");
  EXPECT_EQ(BytesOnDrive(), 0);
  EXPECT_EQ(Epoch(1, 30), 0);
}

TEST_F(StoreTest, RefusesTheFramesOfAnotherVolume) {
  Epoch(1, 1);
  const fs::path saved = scratch_.path() / "saved";
  fs::copy_file(Files(".frames").at(0), saved);
  Reopen(kCapacity, "theirs");
  Epoch(1, 1);
  fs::copy_file(saved, Files(".frames").at(0), fs::copy_options::overwrite_existing);
  EXPECT_EQ(Epoch(1, 1), 0);
}

TEST_F(StoreTest, AnyDamageIsAMissAndHeals) {
  constexpr uint32_t kSamples = 40;
  Epoch(1, kSamples);
  for (int round = 0; round < 60; ++round) {
    const bool in_frames = round % 2 == 0;
    const std::vector<fs::path> files = Files(in_frames ? ".frames" : ".index");
    const fs::path& file = files[random_() % files.size()];
    const uint64_t at = random_() % fs::file_size(file);
    if (round % 3 == 0) {
      std::fstream stream(file);
      const int byte = stream.seekg(at).get();
      stream.seekp(at).put(static_cast<char>(byte ^ (1 << random_() % 8)));
    } else if (round % 3 == 1) {
      fs::resize_file(file, at);
    } else {
      fs::remove(file);
    }
    if (!in_frames || round % 3 == 2 || round % 4 == 0) Reopen();
    ASSERT_LT(Epoch(1, kSamples), 1) << round;
    Epoch(1, kSamples);  // For those that were read before their volume was found out.
    ASSERT_EQ(Epoch(1, kSamples), 1) << round;
    ASSERT_EQ(store_->stats().used_bytes, BytesOnDrive());
  }
}

TEST_F(StoreTest, CutsOffWhatACrashLeftUnfinished) {
  Epoch(1, 3);
  const uint64_t size = BytesOnDrive();
  store_.reset();
  std::ofstream(Files(".frames").at(0), std::ios::app) << Noise(2, kSample);
  std::ofstream(Files(".index").at(0), std::ios::app) << "half a record";
  Reopen();
  EXPECT_EQ(BytesOnDrive(), size);
  EXPECT_EQ(Epoch(1, 6), 0.5);
  Reopen();
  EXPECT_EQ(Epoch(1, 6), 1);
}

TEST_F(StoreTest, MakesItsDirectoryAgain) {
  Epoch(1, 30);
  fs::remove_all(directory());
  Epoch(2, 30);
  clock_.Advance(absl::Minutes(1));
  Epoch(3, 30);
  Reopen();
  EXPECT_EQ(Epoch(3, 30), 1);

  fs::remove_all(directory().parent_path());
  clock_.Advance(absl::Minutes(1));
  EXPECT_THAT(Put(Sample(4, 0)), FailsWith(ENOENT));
  EXPECT_FALSE(fs::exists(directory().parent_path()));
}

TEST_F(StoreTest, ShrinksToASmallerCapacity) {
  Epoch(1, kSamplesInCache);
  Reopen(kCapacity / 2);
  EXPECT_LE(BytesOnDrive(), kCapacity / 2);
  EXPECT_GE(Epoch(1, kSamplesInCache), 0.45);
}

TEST_F(StoreTest, BelievesNoFileThatOthersCanWriteAndLeavesOtherFilesAlone) {
  Epoch(1, 1);
  std::ofstream(directory() / "notes.index") << "mine";
  ASSERT_EQ(mkfifo((directory() / "0123456789abcdef.frames").c_str(), 0600), 0);
  for (const fs::path& file : Files(".frames")) fs::permissions(file, fs::perms::all);
  Reopen();
  EXPECT_EQ(Epoch(1, 1), 0);
  EXPECT_EQ(fs::file_size(directory() / "notes.index"), 4);
}

TEST_F(StoreTest, RefusesASecondUserAndANewerFormat) {
  Epoch(1, 30);
  EXPECT_THAT(Open(kCapacity, "ours"), FailsSaying(EBUSY, "another mount"));
  store_.reset();
  std::ofstream(directory() / "millrace-cache.toml") << "format = 2\n";
  EXPECT_THAT(Open(kCapacity, "theirs"), FailsSaying(ENOTSUP, "format 2"));
  std::ofstream(directory() / "millrace-cache.toml") << Noise(3, 100);
  Reopen();
  EXPECT_EQ(Epoch(1, 30), 1);
}

TEST_F(StoreTest, ThreadsReadAndEvictTogether) {
  Reopen(kMinCapacity);
  std::vector<std::jthread> threads;
  for (int seed = 0; seed < 4; ++seed) {
    threads.emplace_back([this, seed] {
      std::mt19937_64 random(seed);
      for (int step = 0; step < 400; ++step) {
        Read(RandomPart(random, 2), {.warming_since = step % 8 == 0 ? store_->BeginWarming() : 0});
      }
    });
  }
  threads.clear();
  EXPECT_GT(store_->stats().hits, 0);
  EXPECT_EQ(store_->stats().used_bytes, BytesOnDrive());
  EXPECT_LE(BytesOnDrive(), kMinCapacity);
}

}  // namespace
}  // namespace millrace::cache
