// When to post again after "try again later": soon at first, since a connection may be a moment
// away, and then seldom, since each try at a dead peer is an attempt to connect.
#pragma once

#include <algorithm>

#include "absl/time/time.h"

namespace millrace::fabric {

class Backoff {
 public:
  void Fail(absl::Time now) {
    delay_ = std::clamp(delay_ * 3 / 2, absl::Milliseconds(1), absl::Milliseconds(50));
    retry_at_ = now + delay_;
  }
  void Reset() { *this = {}; }

  bool active() const { return delay_ > absl::ZeroDuration(); }
  bool Allows(absl::Time now) const { return !active() || now >= retry_at_; }
  absl::Time retry_at() const { return retry_at_; }  // The infinite future unless active.

 private:
  absl::Duration delay_;
  absl::Time retry_at_ = absl::InfiniteFuture();
};

}  // namespace millrace::fabric
