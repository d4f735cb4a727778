#include "client/jobs/callers.h"

#include <gmock/gmock.h>

#include <latch>

#include "absl/strings/str_cat.h"
#include "common/load.h"
#include "common/testing.h"

namespace millrace::client {
namespace {

std::map<std::string, uint64_t> BytesByJob(Callers& callers) {
  proto::Activity activity;
  callers.Report(activity);
  EXPECT_LE(activity.jobs_size(), kMaxJobsInReport);
  std::map<std::string, uint64_t> bytes;
  for (const auto& job : activity.jobs()) bytes[job.name()] += job.load().read_bytes();
  return bytes;
}

bool ComesToBeCalled(Callers& callers, pid_t thread, const std::string& job) {
  return Eventually([&] {
    callers.MeterOf(thread).NoteRead(1);
    return BytesByJob(callers).contains(job);
  });
}

TEST(Callers, FollowsAThreadThatBecomesAnotherProgram) {
  std::atomic<const char*> program = "sh";
  Callers callers([&](pid_t) { return program.load(); });
  EXPECT_TRUE(ComesToBeCalled(callers, 7, "sh"));
  program = "dd";
  EXPECT_TRUE(ComesToBeCalled(callers, 7, "dd"));
}

TEST(Callers, NeitherCallsNorReportsWaitForAName) {
  std::latch asked(1);
  std::latch answered(1);
  std::once_flag first;
  Callers callers([&](pid_t) {
    std::call_once(first, [&] { asked.count_down(); });
    answered.wait();
    return "late";
  });
  callers.MeterOf(7).NoteRead(1);
  asked.wait();
  callers.MeterOf(8).NoteRead(2);
  EXPECT_THAT(BytesByJob(callers), testing::ElementsAre(testing::Pair("(unknown)", 3)));
  answered.count_down();
}

TEST(Callers, LosesNoByteToACrowdAndFindsRoomAfterIt) {
  Callers callers([](pid_t thread) { return absl::StrCat("job-", thread); });
  for (pid_t thread = 0; thread < 10'000; ++thread) callers.MeterOf(thread).NoteRead(1);
  uint64_t total = 0;
  for (const auto& [job, bytes] : BytesByJob(callers)) total += bytes;
  EXPECT_EQ(total, 10'000);
  EXPECT_TRUE(ComesToBeCalled(callers, 20'000, "job-20000"));
}

TEST(Callers, AJobThatHangsGoesOnWaiting) {
  Callers callers([](pid_t) { return "stuck"; });
  const JobMeter::Span call = callers.MeterOf(7).BeginOperation();
  EXPECT_TRUE(Eventually([&] {
    proto::Activity activity;
    callers.Report(activity);
    return activity.jobs_size() == 1 && activity.jobs(0).name() == "stuck" &&
           activity.jobs(0).load().operations() == 0 && activity.jobs(0).load().wait_us() > 0;
  }));
}

}  // namespace
}  // namespace millrace::client
