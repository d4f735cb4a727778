// A caller that has timed out or restarted calls again, while its first call may still be at work.
// The second is refused, and the caller tries later.
#pragma once

#include <memory>
#include <mutex>
#include <set>
#include <string>

#include "absl/status/statusor.h"
#include "common/error.h"
#include "common/text.h"

namespace millrace::csi {

// Thread-safe.
class InFlight {
 public:
  using Turn = std::shared_ptr<void>;

  // EALREADY while another turn on `subject` lives.
  absl::StatusOr<Turn> Begin(const std::string& subject) {
    const std::scoped_lock lock(mutex_);
    if (!subjects_.insert(subject).second) {
      return Error(EALREADY, "an earlier call is still at work on " + Quote(subject));
    }
    return Turn(nullptr, [this, subject](void* /*nothing*/) {
      const std::scoped_lock ending(mutex_);
      subjects_.erase(subject);
    });
  }

 private:
  std::mutex mutex_;
  std::set<std::string> subjects_;  // Guarded by mutex_.
};

}  // namespace millrace::csi
