// Keeps a log from being flooded. Within a minute it passes a line a few times, and lines that
// differ only in their numbers and quoted names somewhat more often. It counts the rest.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/time/time.h"

namespace millrace {

// Not thread-safe.
class FloodGate {
 public:
  static constexpr absl::Duration kPeriod = absl::Minutes(1);
  static constexpr int kMaxSame = 5;
  static constexpr int kMaxAlike = 100;
  static constexpr size_t kMaxShapes = 128;  // Lines of further shapes count as alike.

  bool Admit(std::string_view line, absl::Time now);

  // A line for each flood whose period has ended. Call it before Admit.
  std::vector<std::string> TakeSummaries(absl::Time now);

 private:
  struct Shape {
    absl::Time since;
    absl::flat_hash_map<size_t, int> passed;  // By the line's hash.
    int passed_in_all = 0;
    uint64_t held_back = 0;
    std::string last_held_back;
  };

  absl::flat_hash_map<std::string, Shape> shapes_;
};

}  // namespace millrace
