// The store, with the power cut after every write and every flush of its drive and its index.
#include <rocksdb/db.h>
#include <spdlog/spdlog.h>

#include "absl/log/check.h"
#include "absl/strings/str_cat.h"
#include "common/power_cut/disk_env.h"
#include "common/power_cut/timeline.h"
#include "stored/testing/store_fixture.h"

namespace millrace::stored {
namespace {

using testing::HasSubstr;

class PowerCutTest : public StoreFixture {
 protected:
  struct Image {
    SimulatedDrive::Image drive;
    SimulatedDisk::Image index;
  };
  struct Fate {
    bool may_be_here = false;
    uint32_t least_generation = 0;  // 0 if it may be absent.
  };
  struct Promises {
    std::map<ChunkKey, Fate> chunks;
    uint64_t journal_position = 0;
  };
  using Moment = Timeline<Image, Promises>::Moment;

  PowerCutTest() {
    spdlog::set_level(spdlog::level::off);
    options_.container_size = 32 * kKiB;
    env_ = NewDiskEnv(disk_);
    rocksdb::Options empty;
    empty.env = env_.get();
    empty.create_if_missing = true;
    std::unique_ptr<rocksdb::DB> db;
    CHECK(rocksdb::DB::Open(empty, index_path_, &db).ok());
  }
  ~PowerCutTest() override { Close(); }

  static std::string BytesOf(const ChunkKey& key) {
    const uint64_t seed = (key.blob.value() * 4) + key.chunk;
    return Noise(seed, 1 + (seed * 7919 % 12'000));
  }

  void Write(const std::vector<ChunkKey>& keys, uint32_t generation = 1) {
    std::vector<std::future<absl::Status>> puts;
    for (const ChunkKey& key : keys) {
      timeline_->Permit([&](Promises& promises) { promises.chunks[key].may_be_here = true; });
      puts.push_back(StartPut(key, BytesOf(key), generation));
    }
    for (size_t i = 0; i < keys.size(); ++i) {
      ASSERT_OK(puts[i].get());
      timeline_->Promise([&](Promises& promises) {
        promises.chunks[keys[i]] = {.may_be_here = true, .least_generation = generation};
      });
    }
  }

  void Erase(uint64_t blob, uint32_t first_chunk = 0) {
    const auto become = [&](Fate fate) {
      return [=](Promises& promises) {
        for (auto& [key, known] : promises.chunks) {
          if (key.blob.value() == blob && key.chunk >= first_chunk) known = fate;
        }
      };
    };
    const DeleteOrder order = {.blob = BlobId(blob), .generation = 2, .first_chunk = first_chunk};
    timeline_->Permit(become({.may_be_here = true}));
    ASSERT_OK(store_->Delete({&order, 1}));
    timeline_->Promise(become({}));
  }

  void Remember(uint64_t position) {
    ASSERT_OK(store_->Save({.journal_position = position}));
    timeline_->Promise([&](Promises& promises) { promises.journal_position = position; });
  }

  // Starts the store on what is there, runs `work`, and stops it.
  std::vector<Moment> Live(const Promises& promises, const std::function<void()>& work) {
    timeline_.emplace([this] { return Image{simulated_.Capture(), disk_.Capture()}; }, promises);
    simulated_.OnStep([this] { timeline_->Step(); });
    disk_.OnStep([this] { timeline_->Step(); });
    CHECK_OK(Open());
    work();
    Close();
    simulated_.OnStep(nullptr);
    disk_.OnStep(nullptr);
    return timeline_->moments();
  }

  void Restore(const Moment& moment) {
    simulated_.Restore(moment.image.drive);
    disk_.Restore(moment.image.index);
  }

  std::vector<Moment> FirstLife() {
    return Live({}, [&] {
      Write({Key(1, 0)});
      Write({Key(1, 1), Key(2, 0), Key(1, 2)});
      Remember(7);
      Write({Key(2, 0)}, /*generation=*/2);
      Erase(1, /*first_chunk=*/1);
      EXPECT_OK(store_->Reclaim());
      for (uint32_t chunk = 0; chunk < 3; ++chunk) Write({Key(3, chunk)});
      Write({Key(1, 1)});
      Erase(1);
      Erase(2);
      EXPECT_OK(store_->Reclaim());  // This empties a container.
      Erase(3, /*first_chunk=*/2);
      Write({Key(4, 0)});
    });
  }

  // Begins with a hole to punch, a tail to cut, and a commit in the log that was never flushed.
  std::vector<Moment> SecondLife(const std::vector<Moment>& first, std::optional<uint64_t> cut) {
    const auto is_answered = [](const Moment& moment) {
      const auto last = moment.promises.chunks.find(Key(4, 0));
      return last != moment.promises.chunks.end() && last->second.least_generation != 0;
    };
    const Moment& end = *std::prev(std::ranges::find_if(first, is_answered));
    Restore(end);
    if (cut) LosePower(*cut);
    return Live(end.promises, [&] {
      Write({Key(4, 0)});  // The writer tries again.
      Write({Key(5, 0)});
    });
  }

  void LosePower(uint64_t seed) {
    simulated_.LosePower(seed);
    disk_.LosePower(seed);
  }

  // These return the first promise that is broken, or nothing.
  std::string JudgeStore(const Promises& promises) {
    uint64_t bytes = 0;
    for (const auto& [key, fate] : promises.chunks) {
      const absl::StatusOr<ChunkRecord> record = store_->index().Find(key);
      if ((record.ok() ? record->generation : 0) < fate.least_generation) return "a write is lost";
      if (!record.ok()) continue;
      if (!fate.may_be_here) return "a deleted chunk is back";
      const absl::StatusOr<std::string> read = Get(key);
      if (!read.ok() || *read != BytesOf(key)) return "a chunk has lost its bytes";
      bytes += record->location().size;
    }
    if (store_->membership().journal_position < promises.journal_position) return "a save is lost";
    if (used_bytes() != bytes || simulated_.allocated_bytes() != bytes) return "space has leaked";
    if (!complaints_.problems().empty()) return "it complains: " + complaints_.problems().front();
    return {};
  }

  std::string JudgeCuts(const std::vector<Moment>& moments, int tears) {
    for (size_t i = 0; i < moments.size(); ++i) {
      for (int tear = 0; tear <= tears; ++tear) {
        const uint64_t seed = tear == 0 ? kWorstCut : (i * tears) + tear;
        Restore(moments[i]);
        LosePower(seed);
        const absl::Status opened = Open();
        const std::string broken =
            opened.ok() ? JudgeStore(moments[i].promises) : "no start: " + opened.ToString();
        Close();
        if (!broken.empty()) return absl::StrCat("cut ", i, ", seed ", seed, ": ", broken);
      }
    }
    return {};
  }

  SimulatedDisk disk_;
  std::optional<Timeline<Image, Promises>> timeline_;
};

TEST_F(PowerCutTest, EveryCutKeepsWhatWasAcknowledgedAndLeaksNothing) {
  EXPECT_EQ(JudgeCuts(FirstLife(), /*tears=*/2), "");
}

TEST_F(PowerCutTest, SoDoesEveryCutOfTheRecoveryFromACut) {
  EXPECT_EQ(JudgeCuts(SecondLife(FirstLife(), kWorstCut), /*tears=*/2), "");
}

TEST_F(PowerCutTest, SoDoesEveryCutOfTheRecoveryFromAKill) {
  EXPECT_EQ(JudgeCuts(SecondLife(FirstLife(), std::nullopt), /*tears=*/2), "");
}

TEST_F(PowerCutTest, NoticesIfANewContainersNameIsNotFlushed) {
  simulated_.Ignore(SimulatedDrive::Flush::kDirectory);
  EXPECT_THAT(JudgeCuts(FirstLife(), 0), HasSubstr("a chunk has lost its bytes"));
}

TEST_F(PowerCutTest, NoticesIfAContainerIsNotFlushed) {
  simulated_.Ignore(SimulatedDrive::Flush::kContainer);
  EXPECT_THAT(JudgeCuts(FirstLife(), 0), HasSubstr("a chunk has lost its bytes"));
}

TEST_F(PowerCutTest, NoticesIfHolesAreNotFlushed) {
  simulated_.Ignore(SimulatedDrive::Flush::kHoles);
  EXPECT_THAT(JudgeCuts(FirstLife(), 0), HasSubstr("space has leaked"));
}

TEST_F(PowerCutTest, NoticesIfTheIndexsLogIsNotFlushed) {
  disk_.Ignore(SimulatedDisk::Flush::kLog);
  EXPECT_THAT(JudgeCuts(FirstLife(), 0), HasSubstr("a write is lost"));
}

TEST_F(PowerCutTest, NoticesIfRocksDbLeavesOutAFlushOfItsOwn) {
  using enum SimulatedDisk::Flush;
  const std::vector<Moment> first = FirstLife();
  for (const SimulatedDisk::Flush kind : {kTable, kManifest, kOtherFile, kDirectory}) {
    disk_.Ignore(kind);
    EXPECT_THAT(JudgeCuts({SecondLife(first, kWorstCut).back()}, 0),
                testing::ContainsRegex("no start|lost"));
  }
}

}  // namespace
}  // namespace millrace::stored
