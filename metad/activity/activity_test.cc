#include <gmock/gmock.h>

#include <random>

#include "absl/strings/str_cat.h"
#include "common/limits.h"
#include "metad/activity/activity_table.h"
#include "metad/activity/slow_targets.h"

namespace millrace::metad {
namespace {

proto::Load Calls(uint64_t count, uint64_t bytes_each, double latency_ms, double busy_seconds) {
  proto::Load load;
  load.set_operations(count);
  load.set_read_bytes(count * bytes_each);
  load.set_wait_us(static_cast<uint64_t>(static_cast<double>(count) * latency_ms * 1e3));
  load.set_busy_us(static_cast<uint64_t>(busy_seconds * 1e6));
  return load;
}

std::map<TargetId, double> SlowBesideTwoGoodOnes(const proto::Load& third) {
  const proto::Load good = Calls(5000, kMiB, 2, 5);
  return FindSlowTargets({{TargetId(1), good}, {TargetId(2), good}, {TargetId(3), third}});
}

TEST(SlowTargets, OneThatIsLateAndGetsThroughLittleIsSlow) {
  EXPECT_THAT(SlowBesideTwoGoodOnes(Calls(200, kMiB, 50, 9)),
              testing::ElementsAre(testing::Pair(TargetId(3), 25)));
}

TEST(SlowTargets, APopularOneIsNotNorAnIdleOneNorAHiccup) {
  EXPECT_THAT(SlowBesideTwoGoodOnes(Calls(10'000, kMiB, 60, 10)), testing::IsEmpty());
  EXPECT_THAT(SlowBesideTwoGoodOnes(Calls(10'000, 4 * kKiB, 0.5, 5)), testing::IsEmpty());
  EXPECT_THAT(SlowBesideTwoGoodOnes(Calls(5, kMiB, 100, 0.5)), testing::IsEmpty());
  EXPECT_THAT(SlowBesideTwoGoodOnes(Calls(10'000, kMiB, 64, 64 * 10)), testing::IsEmpty());
  EXPECT_THAT(SlowBesideTwoGoodOnes({}), testing::IsEmpty());
  EXPECT_THAT(FindSlowTargets({{TargetId(1), Calls(200, kMiB, 50, 9)}}), testing::IsEmpty());
}

class ActivityTableTest : public testing::Test {
 protected:
  void Report(uint64_t client, const std::string& job, uint64_t bytes, uint32_t span_ms = 1000) {
    proto::Activity activity;
    activity.set_span_ms(span_ms);
    activity.add_jobs()->set_name(job);
    activity.mutable_jobs(0)->mutable_load()->set_read_bytes(bytes);
    table_.NoteClient({ClientId(client), "process", "host"}, activity);
  }

  proto::ClusterActivity Recent(bool with_descriptions = true) {
    proto::ClusterActivity recent;
    table_.Describe(with_descriptions, recent);
    return recent;
  }

  ManualClock clock_;
  ActivityTable table_{clock_};
};

TEST_F(ActivityTableTest, ASteadyRateStaysSteadyWheneverItIsReportedOrAsked) {
  std::mt19937 random(1);
  for (int i = 0; i < 200; ++i) {
    const uint32_t span_ms = 100 + (random() % 1000);
    const uint32_t asked_ms = random() % span_ms;
    clock_.Advance(absl::Milliseconds(asked_ms));
    if (i > 20) ASSERT_NEAR(Recent().jobs(0).load().read_bytes(), 3'000'000, 5);
    clock_.Advance(absl::Milliseconds(span_ms - asked_ms));
    Report(1, "job", uint64_t{span_ms} * 1000, span_ms);
  }
}

TEST_F(ActivityTableTest, SumsByJobAndByClientWithTheBusiestFirst) {
  Report(1, "modest", 10);
  Report(1, "greedy", 500);
  Report(2, "greedy", 700);
  clock_.Advance(absl::Seconds(2));
  const proto::ClusterActivity recent = Recent();
  ASSERT_EQ(recent.jobs_size(), 2);
  EXPECT_EQ(recent.jobs(0).name(), "greedy");
  EXPECT_EQ(recent.jobs(0).clients(), 2);
  EXPECT_EQ(recent.jobs(0).load().read_bytes(), 1200);
  ASSERT_EQ(recent.clients_size(), 2);
  EXPECT_EQ(recent.clients(1).load().read_bytes(), 510);
  EXPECT_EQ(recent.clients(1).job(), "greedy");
  EXPECT_EQ(recent.clients(1).description(), "process");
  EXPECT_EQ(Recent(/*with_descriptions=*/false).clients(1).description(), "");
  clock_.Advance(absl::Seconds(3));
  EXPECT_THAT(Recent().jobs(), testing::IsEmpty());
}

TEST_F(ActivityTableTest, EndlessNamesAreBoundedAndThenForgotten) {
  for (int i = 0; i < 5000; ++i) Report(1, absl::StrCat(i, std::string(100, 'x')), 1);
  clock_.Advance(absl::Seconds(2));
  EXPECT_EQ(Recent().jobs_size(), ActivityTable::kMaxRows);
  EXPECT_EQ(table_.Scrape().jobs.at({"(other)", ""}).read_bytes(), 0);
  const auto jobs = table_.Scrape().jobs;
  EXPECT_EQ(jobs.size(), ActivityTable::kMaxTotals + 1);
  EXPECT_EQ(jobs.at({"(other)", ""}).read_bytes(), 5000 - ActivityTable::kMaxTotals);
  EXPECT_EQ(jobs.rbegin()->first.first.size(), kMaxJobName);
  clock_.Advance(ActivityTable::kTotalsKeptFor);
  EXPECT_THAT(table_.Scrape().jobs, testing::IsEmpty());
}

TEST_F(ActivityTableTest, ATargetIsUnreachableIfItIsHeardWhileAllCallsFail) {
  const auto pass = [&](int seconds, bool heartbeats, uint64_t answered) {
    for (int i = 0; i < seconds; ++i) {
      clock_.Advance(absl::Seconds(1));
      if (heartbeats) table_.NoteTarget(TargetId(1), {});
      proto::Activity activity;
      activity.set_span_ms(1000);
      activity.add_targets()->set_id(1);
      activity.mutable_targets(0)->mutable_load()->set_errors(1);
      activity.mutable_targets(0)->mutable_load()->set_operations(answered);
      table_.NoteClient({}, activity);
    }
    return table_.UnreachableTargets().contains(TargetId(1));
  };
  EXPECT_FALSE(pass(20, true, 1));
  EXPECT_FALSE(pass(20, false, 0)) << "it is down";
  EXPECT_FALSE(pass(2, true, 0)) << "it has just come back";
  EXPECT_TRUE(pass(10, true, 0));
  EXPECT_FALSE(pass(1, true, 1));
}

TEST_F(ActivityTableTest, AClientCannotMakeUpTargets) {
  proto::Activity activity;
  activity.add_targets()->set_id(9);
  table_.NoteClient({}, activity);
  EXPECT_THAT(table_.Scrape().seen, testing::IsEmpty());
}

}  // namespace
}  // namespace millrace::metad
