#include "common/flood_gate.h"

#include <gmock/gmock.h>

#include "absl/strings/str_cat.h"

namespace millrace {
namespace {

class FloodGateTest : public testing::Test {
 protected:
  template <typename Line>
  int CountPassed(int lines, Line line) {
    int passed = 0;
    for (int i = 0; i < lines; ++i) passed += gate_.Admit(line(i), now_) ? 1 : 0;
    return passed;
  }

  FloodGate gate_;
  absl::Time now_ = absl::UnixEpoch();
};

TEST_F(FloodGateTest, CountsARepeatedLineAndPassesItAgainLater) {
  const auto same = [](int) { return "the drive is on fire"; };
  EXPECT_EQ(CountPassed(1005, same), 5);
  EXPECT_TRUE(gate_.Admit("something else", now_));
  EXPECT_THAT(gate_.TakeSummaries(now_ + absl::Seconds(59)), testing::IsEmpty());
  now_ += FloodGate::kPeriod;
  EXPECT_THAT(gate_.TakeSummaries(now_),
              testing::ElementsAre("left out 1000 more like this: the drive is on fire"));
  EXPECT_EQ(CountPassed(10, same), 5);
}

TEST_F(FloodGateTest, NumbersAndNamesDoNotMakeALineNew) {
  const auto alike = [](int i) {
    return absl::StrCat("client ", i, R"( ("a\")", std::string(i, 'b'), "\") fell silent");
  };
  EXPECT_EQ(CountPassed(300, alike), FloodGate::kMaxAlike);
  EXPECT_TRUE(gate_.Admit("target 1 is up", now_));
}

TEST_F(FloodGateTest, EndlessVarietyIsBoundedToo) {
  const auto varied = [](int i) {
    return std::string(1 + (i % 100), 'a') + std::string(i / 100, 'b');
  };
  EXPECT_EQ(CountPassed(5000, varied), FloodGate::kMaxShapes + FloodGate::kMaxAlike);
  EXPECT_EQ(gate_.TakeSummaries(absl::InfiniteFuture()).size(), 1);
}

}  // namespace
}  // namespace millrace
