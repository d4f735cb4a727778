// The default journal's contract under power cuts: only the newest batches are lost, and none that
// was synced. The batches are large, so that RocksDB begins a new log and writes a table meanwhile.
#include <latch>
#include <thread>

#include "absl/log/check.h"
#include "absl/strings/str_cat.h"
#include "common/power_cut/disk_env.h"
#include "common/power_cut/timeline.h"
#include "common/testing.h"
#include "metad/store/database.h"

namespace millrace::metad {
namespace {

class LogPowerCutTest : public testing::Test {
 protected:
  using Batches = Timeline<SimulatedDisk::Image, size_t>;  // How many were synced.

  absl::StatusOr<std::unique_ptr<Database>> Open(bool create = false) {
    return Database::Open(
        "/db", {.create = create, .cache_bytes = Database::kLeastCache, .env = env_.get()});
  }

  // Each value ends in zeros, which must not be taken for a torn tail.
  static Batch BatchOf(size_t number, size_t size) {
    std::string value(size, 'x');
    std::fill(value.end() - 8, value.end(), '\0');
    return {{.key = Key(Table::kXattrs, number), .value = value}};
  }

  std::vector<Batches::Moment> Append(const std::vector<size_t>& sizes, size_t sync_every) {
    std::unique_ptr<Database> database = Open(/*create=*/true).value();
    Batches timeline([this] { return disk_.Capture(); });
    std::latch appended(1);
    disk_.OnStep([&, writer = std::this_thread::get_id()] {
      timeline.Step();
      // Once the table is written, the old log no longer matters.
      if (std::this_thread::get_id() != writer) appended.wait();
    });
    for (size_t count = 1; count <= sizes.size(); ++count) {
      CHECK_OK(database->log().Append(BatchOf(count - 1, sizes[count - 1])));
      if (count % sync_every != 0) continue;
      CHECK_OK(database->log().Sync());
      timeline.Promise([&](size_t& synced) { synced = count; });
    }
    appended.count_down();
    CHECK(Eventually([&] { return std::ranges::count_if(disk_.List(), IsLog) == 1; }));
    database.reset();
    disk_.OnStep(nullptr);
    return timeline.moments();
  }

  static bool IsLog(const std::string& name) { return name.ends_with(".log"); }

  // The first promise that is broken, or nothing.
  std::string Judge(size_t synced) {
    const auto database = Open();
    if (!database.ok()) return "no start: " + database.status().ToString();
    std::vector<uint64_t> kept;
    CHECK_OK((*database)->latest().Scan("A", "Z", [&](std::string_view key, std::string_view) {
      kept.push_back(KeyNumber(key, 0));
      return true;
    }));
    if (!kept.empty() && kept.back() + 1 != kept.size()) return "a batch outlived an older one";
    return kept.size() < synced ? "a synced batch is lost" : "";
  }

  std::string JudgeCuts(const std::vector<Batches::Moment>& moments, size_t tears) {
    for (size_t i = 0; i < moments.size(); ++i) {
      for (size_t tear = 0; tear <= tears; ++tear) {
        const uint64_t seed = tear == 0 ? kWorstCut : (i * tears) + tear;
        disk_.Restore(moments[i].image);
        disk_.LosePower(seed);
        const std::string broken = Judge(moments[i].promises);
        if (!broken.empty()) return absl::StrCat("cut ", i, ", seed ", seed, ": ", broken);
      }
    }
    return {};
  }

  // The fourth fills the memtable. Small ones then go to the next log.
  const std::vector<size_t> two_logs_ = {100, 100, 100, 4 * kMiB, 100, 100, 100};
  SimulatedDisk disk_;
  const std::unique_ptr<rocksdb::Env> env_ = NewDiskEnv(disk_);
};

TEST_F(LogPowerCutTest, ATornTailCostsOnlyTheNewestBatches) {
  EXPECT_EQ(JudgeCuts(Append({100, 40'000, 20, 70'000, 300}, /*sync_every=*/3), /*tears=*/8), "");
}

TEST_F(LogPowerCutTest, ANewLogNeverOutlivesTheEndOfTheOldOne) {
  EXPECT_EQ(JudgeCuts(Append(two_logs_, /*sync_every=*/7), /*tears=*/3), "");
}

TEST_F(LogPowerCutTest, NoticesIfTheOldLogIsNotFlushed) {
  disk_.Ignore(SimulatedDisk::Flush::kLog);
  const std::vector<Batches::Moment> moments = Append(two_logs_, /*sync_every=*/SIZE_MAX);
  const auto has_two_logs = [](const Batches::Moment& moment) {
    return std::ranges::count_if(moment.image.names.back(), [&](const auto& entry) {
             return IsLog(entry.first) && moment.image.files[entry.second].size > 0;
           }) == 2;
  };
  const auto switched = std::ranges::find_if(moments, has_two_logs);
  ASSERT_NE(switched, moments.end());
  EXPECT_THAT(JudgeCuts({*switched}, /*tears=*/100), testing::HasSubstr("outlived"));
}

TEST_F(LogPowerCutTest, DamageIsNotTakenForATornTail) {
  SimulatedDisk::Image image = Append({100, 100, 100}, /*sync_every=*/1).back().image;
  for (const auto& [name, file] : image.names.back()) {
    if (IsLog(name)) image.files[file].bytes->replace(20, 50, 50, '\0');
  }
  disk_.Restore(image);
  for (int attempt = 0; attempt < 2; ++attempt) EXPECT_THAT(Open(), FailsSaying(EIO, "Corruption"));
}

}  // namespace
}  // namespace millrace::metad
