#include "cli/top/view.h"

#include <gmock/gmock.h>

#include "cli/top/findings.h"
#include "common/limits.h"

namespace millrace::cli {
namespace {

using testing::ElementsAre;

proto::Load& AddJobTo(proto::ClusterActivity& recent, const std::string& name, uint64_t read) {
  recent.set_span_ms(2000);
  proto::ClusterActivity::Job& job = *recent.add_jobs();
  job.set_name(name);
  job.set_clients(1);
  job.mutable_load()->set_read_bytes(read);
  return *job.mutable_load();
}

TEST(Top, SaysWhoIsSlowWhoIsGreedyAndWhoStarves) {
  proto::ClusterActivity recent;
  AddJobTo(recent, "backup", 18 * kGiB);
  proto::Load& training = AddJobTo(recent, "训练", 2 * kGiB);
  training.set_operations(4);
  training.set_wait_us(3'000'000);
  training.set_loader_us(4'000'000);
  training.set_loader_wait_us(3'000'000);
  proto::ClusterActivity::Target& target = *recent.add_targets();
  target.set_slowness(12);
  target.mutable_info()->set_id(3);
  target.mutable_info()->set_name("stored-2");
  target.mutable_info()->set_host("store1");
  target.mutable_info()->set_up(true);
  EXPECT_THAT(
      Render(recent, By::kJob, {.columns = 80}),
      ElementsAre("2 jobs at work: 10 GiB/s read, 0 B/s written, 2 operations/s",
                  "! Target 3 (stored-2 on store1) is slow: its calls take 12 times as long as its",
                  "  fellows'.", "! Job backup causes 90% of the load.",
                  "! The loaders of job 训练 wait for storage 75% of the time.", "",
                  "JOB     CLIENTS     READ/s    WRITE/s  OPS/s  WAITING  LOADER",
                  "backup        1      9 GiB        0 B      0     0.00       -",
                  "训练          1      1 GiB        0 B      2     1.50     75%"));
}

TEST(Top, NobodyIsGreedyAmongEqualsOrInACalm) {
  proto::ClusterActivity recent;
  AddJobTo(recent, "ls", kKiB);
  EXPECT_THAT(Findings(recent), ElementsAre());
  AddJobTo(recent, "one", 3 * kGiB);
  AddJobTo(recent, "other", 2 * kGiB);
  EXPECT_THAT(Findings(recent), ElementsAre());
}

TEST(Top, TargetsThatAreDownShareALine) {
  proto::ClusterActivity recent;
  for (int id = 1; id <= 8; ++id) {
    proto::TargetInfo& info = *recent.add_targets()->mutable_info();
    info.set_id(id);
    info.set_name("stored");
    info.set_host("store1");
  }
  EXPECT_THAT(Findings(recent), ElementsAre("Target 1 (stored on store1) and 7 more are down."));
}

TEST(Top, FitsAnyScreenWhateverTheNames) {
  proto::ClusterActivity recent;
  const std::string hostile = "\x1b[2J\n\xff" + std::string(60, 'x');
  for (int i = 0; i < 40; ++i) {
    AddJobTo(recent, hostile, UINT64_MAX);
    recent.add_clients()->set_job(hostile);
    recent.mutable_clients(i)->set_host(hostile);
    recent.add_targets()->mutable_info()->set_name(hostile);
  }
  for (const By by : {By::kJob, By::kClient, By::kTarget}) {
    for (const Room room : {Room{1, 0}, Room{1, 1}, Room{20, 5}, Room{80, 23}, Room{200, 70}}) {
      const Lines lines = Render(recent, by, room);
      EXPECT_LE(lines.size(), room.lines);
      for (const std::string& line : lines) {
        EXPECT_LE(line.size(), room.columns) << line;
        EXPECT_EQ(line.find_first_of("\x1b\n\xff"), std::string::npos) << line;
      }
    }
  }
  EXPECT_THAT(Render(recent, By::kClient, {80, 23}),
              testing::Contains(testing::EndsWith("LOADER")));
}

}  // namespace
}  // namespace millrace::cli
