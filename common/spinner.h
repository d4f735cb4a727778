// Waiting without sleeping, for what is due within microseconds.
//
// Waking an idle core costs as much as a whole call to metad, so it pays to stay awake. But where
// other threads want the core, giving way loses it for a time slice, while a sleeper gets it back
// at once. So a spinner that has been kept waiting stops for a while.
#pragma once

#include <algorithm>
#include <thread>

#include "absl/time/time.h"
#include "common/clock.h"

namespace millrace {

// Not thread-safe.
class Spinner {
 public:
  // Gives way to other threads once. False if the caller should sleep instead.
  bool Spin(absl::Time now) {
    if (now < rests_until_) return false;
    std::this_thread::yield();
    const absl::Duration away = Clock::Real().Now() - now;
    if (away > kLongAway) rests_until_ = now + std::min(kRestFactor * away, kLongestRest);
    return true;
  }

 private:
  static constexpr absl::Duration kLongAway = absl::Microseconds(500);
  static constexpr int kRestFactor = 30;
  static constexpr absl::Duration kLongestRest = absl::Seconds(1);

  absl::Time rests_until_ = absl::InfinitePast();
};

}  // namespace millrace
