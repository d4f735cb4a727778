// What one client has waiting at one target, and how long that will take at the pace it has shown.
#pragma once

#include <algorithm>
#include <cstddef>
#include <mutex>
#include <utility>

#include "absl/time/time.h"
#include "common/limits.h"

namespace millrace::blob {

// Thread-safe.
class Backlog {
 public:
  void Begin(size_t bytes, absl::Time now) {
    const std::scoped_lock lock(mutex_);
    if (IsOutOfDate(now)) {  // What is remembered then weighs no more than one call.
      seconds_ *= kCallBytes / bytes_;
      bytes_ = kCallBytes;
    }
    if (waiting_ == 0) last_progress_ = now;
    waiting_ += bytes + kCallBytes;
  }

  // Only a call that was answered tells of the pace. Gives the time since the last progress.
  absl::Duration End(size_t bytes, absl::Time now, bool answered) {
    const std::scoped_lock lock(mutex_);
    waiting_ -= bytes + kCallBytes;
    const absl::Duration took = now - std::exchange(last_progress_, now);
    if (!answered) return took;
    const auto size = static_cast<double>(bytes + kCallBytes);
    const double kept = std::max(0.0, 1 - (size / kMemoryBytes));
    bytes_ = (bytes_ * kept) + size;
    seconds_ = (seconds_ * kept) + absl::ToDoubleSeconds(took);
    return took;
  }

  size_t waiting_bytes() const {
    const std::scoped_lock lock(mutex_);
    return waiting_;
  }

  double SecondsWaiting() const {
    const std::scoped_lock lock(mutex_);
    return SecondsFor(0);
  }

  // What to compare with other targets' when choosing one for a call that follows `planned_bytes`.
  double Cost(size_t planned_bytes, absl::Time now) const {
    const std::scoped_lock lock(mutex_);
    const double seconds = SecondsFor(planned_bytes);
    // One that was slow once would otherwise never be asked again, and so never be found to be
    // fast.
    if (planned_bytes == 0 && IsOutOfDate(now)) return -1 / seconds;
    // One that has stalled has yet to show it in its pace.
    return waiting_ == 0 ? seconds : std::max(seconds, absl::ToDoubleSeconds(now - last_progress_));
  }

 private:
  // These need mutex_.
  bool IsOutOfDate(absl::Time now) const {
    return waiting_ == 0 && now - last_progress_ > kPaceLife;
  }
  double SecondsFor(size_t more_bytes) const {
    return static_cast<double>(waiting_ + more_bytes + kCallBytes) * seconds_ / bytes_;
  }

  static constexpr absl::Duration kPaceLife = absl::Seconds(1);
  static constexpr size_t kCallBytes = 64 * kKiB;   // What a call costs beside its bytes.
  static constexpr double kMemoryBytes = 8 * kMiB;  // The pace is that of about so many.

  mutable std::mutex mutex_;  // Guards all below.
  size_t waiting_ = 0;
  absl::Time last_progress_;
  double bytes_ = 1e5;  // A gigabyte a second, until it is known.
  double seconds_ = 1e-4;
};

}  // namespace millrace::blob
