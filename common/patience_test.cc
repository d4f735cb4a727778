#include "common/patience.h"

#include <thread>

#include "common/testing.h"

namespace millrace {
namespace {

class PatienceTest : public testing::Test {
 protected:
  absl::Status Await(Patience& patience) {
    std::unique_lock lock(mutex_);
    return patience.Await(changed_, lock, [&] { return ready_; }, "the daemon");
  }
  void MakeReady() {
    const std::scoped_lock lock(mutex_);
    ready_ = true;
    changed_.notify_all();
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  bool ready_ = false;  // Guarded by mutex_.
};

TEST_F(PatienceTest, WaitsUntilWoken) {
  Patience patience(absl::InfiniteDuration());
  const std::jthread waker([&] { MakeReady(); });
  EXPECT_OK(Await(patience));
}

TEST_F(PatienceTest, RunsOutNamingTheCauseAndStartsAgainAfterProgress) {
  Patience patience(absl::Milliseconds(20));
  const absl::Status status = Await(patience);
  EXPECT_THAT(status, FailsSaying(EIO, "no answer from the daemon"));
  EXPECT_GE(patience.Waited(), absl::Milliseconds(20));
  EXPECT_TRUE(Patience::RanOut(WithContext(status, "path")));
  EXPECT_FALSE(Patience::RanOut(Error(EIO)));
  EXPECT_THAT(patience.Pause(Error(EAGAIN, "busy")), FailsSaying(EIO, "busy"));
  patience.NoteProgress();
  EXPECT_OK(patience.Pause(Error(EAGAIN)));
}

TEST_F(PatienceTest, HearsAnInterruptionOnlyOnceItIsHeldUp) {
  Patience deaf(absl::Milliseconds(20), [] { return true; }, absl::Hours(1));
  EXPECT_THAT(Await(deaf), FailsWith(EIO));
  Patience alert = deaf.Renewed(absl::InfiniteDuration(), absl::ZeroDuration());
  EXPECT_THAT(Await(alert), FailsWith(EINTR));
  EXPECT_THAT(alert.Pause(Error(EAGAIN)), FailsWith(EINTR));
}

TEST_F(PatienceTest, AnAnswerThatComesWithTheInterruptionWins) {
  const auto interrupted = [&] {
    MakeReady();
    return true;
  };
  Patience patience(absl::InfiniteDuration(), interrupted, absl::ZeroDuration());
  EXPECT_OK(Await(patience));
}

}  // namespace
}  // namespace millrace
