// Recording must not allocate or lock, so this program counts both.

#include <gtest/gtest.h>
#include <pthread.h>

#include <cstddef>
#include <mutex>

#include "client/jobs/callers.h"

namespace {
thread_local int allocations = 0;
thread_local int locks = 0;
}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming): the linker's names.
extern "C" {
void* __real__Znwm(size_t size);  // operator new
int __real_pthread_mutex_lock(pthread_mutex_t* mutex);

void* __wrap__Znwm(size_t size) {
  ++allocations;
  return __real__Znwm(size);
}
int __wrap_pthread_mutex_lock(pthread_mutex_t* mutex) {
  ++locks;
  return __real_pthread_mutex_lock(mutex);
}
}
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

namespace millrace::client {
namespace {

TEST(Recording, TakesNoLockAndAllocatesNothing) {
  Callers callers([](pid_t) { return "job"; });
  monitoring::Counter counter;
  monitoring::Operations operations;
  allocations = locks = 0;
  for (pid_t thread = 0; thread < 10'000; ++thread) {  // New callers, and then too many.
    JobMeter& meter = callers.MeterOf(thread);
    const JobMeter::Span epoch = meter.BeginEpoch();
    const JobMeter::Span batch = meter.BeginLoaderWait();
    const JobMeter::Span call = meter.BeginOperation();
    meter.NoteRead(1);
    meter.NoteWritten(1);
    counter.Add();
    operations.RecordSince(monitoring::NowMicros(), /*failed=*/true);
  }
  EXPECT_EQ(std::pair(allocations, locks), std::pair(0, 0));

  // A report does both, which shows that they are counted.
  proto::Activity activity;
  callers.Report(activity);
  EXPECT_GT(allocations, 0);
  EXPECT_GT(locks, 0);
}

}  // namespace
}  // namespace millrace::client
