#include "blob/backlog.h"

#include "common/testing.h"

namespace millrace::blob {
namespace {

class BacklogTest : public testing::Test {
 protected:
  void Serve(Backlog& backlog, size_t bytes, absl::Duration took) {
    backlog.Begin(bytes, now_);
    backlog.End(bytes, now_ += took, /*answered=*/true);
  }
  bool PrefersOne(size_t planned = 0) { return one_.Cost(planned, now_) < other_.Cost(0, now_); }

  absl::Time now_ = absl::FromUnixSeconds(1000);
  Backlog one_;
  Backlog other_;
};

TEST_F(BacklogTest, WorkIsSharedInProportionToPace) {
  Serve(one_, 8 * kMiB, absl::Milliseconds(100));
  Serve(other_, 8 * kMiB, absl::Milliseconds(10));
  for (int i = 0; i < 1100; ++i) (PrefersOne() ? one_ : other_).Begin(kMiB, now_);
  EXPECT_NEAR(static_cast<double>(other_.waiting_bytes()) / one_.waiting_bytes(), 10, 0.2);
}

TEST_F(BacklogTest, AFastTargetThatFallsSilentIsPassedOver) {
  Serve(one_, 8 * kMiB, absl::Milliseconds(1));
  Serve(other_, 8 * kMiB, absl::Milliseconds(100));
  one_.Begin(kFrameSize, now_);
  EXPECT_TRUE(PrefersOne());
  now_ += absl::Milliseconds(10);
  EXPECT_FALSE(PrefersOne());
}

TEST_F(BacklogTest, ATargetThatWasSlowOnceIsTriedNowAndThenAndWinsItsShareBack) {
  Serve(one_, 8 * kMiB, absl::Seconds(2));
  int trials = 0;
  for (int step = 0; step < 100 && !PrefersOne(kFrameSize); ++step) {
    now_ += absl::Milliseconds(300);
    Serve(other_, kMiB, absl::Milliseconds(2));
    if (!PrefersOne()) continue;
    ++trials;
    Serve(one_, kMiB, absl::Milliseconds(1));
  }
  EXPECT_TRUE(PrefersOne(kFrameSize));
  EXPECT_LE(trials, 3);
}

}  // namespace
}  // namespace millrace::blob
