#include "cli/survival.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>

namespace millrace::cli {
namespace {

TEST(Survival, AgreesWithDealingCopiesToHostsInTurn) {
  for (int seed = 0; seed < 500; ++seed) {
    std::mt19937 random(seed);
    std::vector<int> room(1 + (random() % 5));
    std::vector<std::string> hosts;
    for (size_t host = 0; host < room.size(); ++host) {
      room[host] = static_cast<int>(1 + (random() % 3));
      hosts.insert(hosts.end(), room[host], std::to_string(host));
    }
    const uint32_t copies = 1 + (random() % hosts.size());
    std::vector<int> held(room.size());
    for (uint32_t dealt = 0, host = 0; dealt < copies; host = (host + 1) % room.size()) {
      if (held[host] == room[host]) continue;
      ++held[host];
      ++dealt;
    }
    const Survival survival = Survival::Of(copies, 0, hosts);
    EXPECT_EQ(survival.targets, copies - 1) << seed;
    EXPECT_EQ(survival.hosts, held.size() - std::ranges::count(held, 0) - 1) << seed;
  }
}

TEST(Survival, CountsTheHostsWithTheMostShards) {
  const auto hosts_survived = [](const std::vector<std::string>& hosts) {
    const Survival survival = Survival::Of(3, 4, hosts);
    EXPECT_EQ(survival.targets, 2);
    return survival.hosts;
  };
  EXPECT_EQ(hosts_survived({"a", "a", "a", "b", "b", "b"}), 0);
  EXPECT_EQ(hosts_survived({"a", "a", "a", "a", "b", "c"}), 0);
  EXPECT_EQ(hosts_survived({"a", "a", "b", "b", "c", "c", "d", "d"}), 1);
  EXPECT_EQ(hosts_survived({"a", "a", "b", "c", "d", "e", "f"}), 2);
  EXPECT_FALSE(Survival::Of(3, 4, {"a", "b", "c", "d", "e"}).writable);
}

TEST(Survival, PromisesNothingWithTooFewTargets) {
  const Survival survival = Survival::Of(3, 0, {"a", "b"});
  EXPECT_FALSE(survival.writable);
  EXPECT_EQ(survival.targets, 0);
  EXPECT_EQ(survival.hosts, 0);
}

}  // namespace
}  // namespace millrace::cli
