#include "stored/traffic.h"

#include <gtest/gtest.h>

namespace millrace::stored {
namespace {

class DriveWatchTest : public testing::Test {
 protected:
  bool IsHungAfter(int looks, absl::Duration each = absl::Seconds(1)) {
    for (int i = 0; i < looks; ++i) watch_.Look(now_ += each);
    return watch_.is_hung();
  }

  DriveWatch watch_;
  absl::Time now_;
};

TEST_F(DriveWatchTest, ADriveIsHungWhileNothingThatItWasAskedEnds) {
  EXPECT_FALSE(IsHungAfter(100));
  watch_.Begin();
  watch_.Begin();
  EXPECT_FALSE(IsHungAfter(19));
  EXPECT_TRUE(IsHungAfter(1));
  watch_.End();
  EXPECT_FALSE(IsHungAfter(19));
}

TEST_F(DriveWatchTest, AFrozenProcessIsNotAHungDrive) {
  watch_.Begin();
  EXPECT_FALSE(IsHungAfter(2, absl::Hours(1)));
}

}  // namespace
}  // namespace millrace::stored
