// A few seeded mutations for each target, which keep the targets working between real runs.

#include "tests/fuzz/targets.h"

#include <random>

#include "common/testing.h"

namespace millrace::fuzz {
namespace {

TEST(FuzzTargets, AcceptTheirSeedsAndSurviveMutationsOfThem) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  for (const Target& target : Targets()) {
    int refused = 0;
    for (const std::string& seed : target.seeds()) {
      EXPECT_TRUE(target.run(seed)) << target.name << ": " << seed;
      for (int round = 0; round < 500; ++round) {
        std::string input = seed;
        input.replace(random() % input.size(), random() % 3, random() % 3,
                      static_cast<char>(random()));
        refused += target.run(input) ? 0 : 1;
      }
    }
    EXPECT_GT(refused, 0) << target.name;
  }
}

}  // namespace
}  // namespace millrace::fuzz
