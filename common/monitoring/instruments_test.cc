#include "common/monitoring/instruments.h"

#include <gmock/gmock.h>

#include <random>
#include <thread>
#include <vector>

#include "common/monitoring/page.h"

namespace millrace::monitoring {
namespace {

using testing::HasSubstr;

TEST(Operations, ABucketIncludesItsBound) {
  Operations operations;
  for (const uint64_t micros : {0, 16, 17, 32, 33}) operations.Record(micros, /*failed=*/false);
  operations.Record(uint64_t{1} << 40, /*failed=*/true);
  Page page;
  page.AddOperations("call", "calls", operations.Read(), {{"kind", "a\"\xff"}});
  const std::string labels = R"({kind="\"a\\\"\\377\"")";
  const std::string text = page.ToString();
  EXPECT_THAT(text, HasSubstr("millrace_call_seconds_bucket" + labels + ",le=\"1.6e-05\"} 2\n"));
  EXPECT_THAT(text, HasSubstr(",le=\"3.2e-05\"} 4\n"));
  EXPECT_THAT(text, HasSubstr(",le=\"16.777216\"} 5\n"));
  EXPECT_THAT(text, HasSubstr(",le=\"+Inf\"} 6\n"));
  EXPECT_THAT(text, HasSubstr("millrace_call_errors_total" + labels + "} 1\n"));
}

TEST(Instruments, LoseNothingBetweenThreads) {
  Counter counter;
  Operations operations;
  WaitClock clock;
  std::vector<std::jthread> threads(4);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      for (uint64_t i = 0; i < 10'000; ++i) {
        clock.Begin(i);
        counter.Add(3);
        operations.Record(5, /*failed=*/i % 2 == 0);
        clock.End(i + 7);
      }
    });
  }
  threads.clear();
  EXPECT_EQ(counter.Read(), 120'000);
  EXPECT_EQ(operations.Read().count, 40'000);
  EXPECT_EQ(operations.Read().micros, 200'000);
  EXPECT_EQ(operations.Read().errors, 20'000);
  EXPECT_EQ(clock.Take(0), 280'000);
}

TEST(WaitClock, AgreesWithAModelAcrossTheWrapOfItsWord) {
  std::mt19937_64 random(1);
  WaitClock clock;
  uint64_t now = (uint64_t{1} << 48) - 1'000'000;
  uint64_t waiting = 0;
  uint64_t waited = 0;
  for (int step = 0; step < 10'000; ++step) {
    const uint64_t pause = random() % 1000;
    now += pause;
    waited += waiting * pause;
    if (const uint64_t choice = random() % 3; choice == 0) {
      clock.Begin(now);
      ++waiting;
    } else if (choice == 1 && waiting > 0) {
      clock.End(now);
      --waiting;
    } else {
      ASSERT_EQ(clock.Take(now), std::exchange(waited, 0));
    }
    ASSERT_EQ(clock.IsRunning(), waiting > 0);
  }
}

TEST(WaitClock, NeverGoesBackForAWaitThatBeganAfterTheReadersNow) {
  WaitClock clock;
  clock.Begin(100);
  EXPECT_EQ(clock.Take(90), 0);
  EXPECT_EQ(clock.Take(130), 30);
}

}  // namespace
}  // namespace millrace::monitoring
