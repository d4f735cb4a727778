// For tests only: every moment at which a workload could have lost power.
//
// The workload runs once. After each write and each flush the timeline keeps an image of the
// storage, with what the workload had been promised before the next one. The test then recovers
// from each image. So no cut is missed, however the threads interleave.
#pragma once

#include <functional>
#include <mutex>
#include <utility>
#include <vector>

namespace millrace {

// Thread-safe.
template <typename Image, typename Promises>
class Timeline {
 public:
  struct Moment {
    Image image;
    Promises promises;
  };

  explicit Timeline(std::function<Image()> capture, Promises promises = {})
      : capture_(std::move(capture)), promises_(std::move(promises)) {
    Step();
  }

  // Call after each write or flush, before its caller hears of it.
  void Step() {
    const std::scoped_lock lock(mutex_);
    moments_.push_back({.image = capture_(), .promises = promises_});
  }

  // For an answer. It binds the storage as it is now.
  void Promise(const std::function<void(Promises&)>& change) {
    const std::scoped_lock lock(mutex_);
    change(promises_);
    change(moments_.back().promises);
  }

  // For a request that is about to be made. It excuses only what happens from now on.
  void Permit(const std::function<void(Promises&)>& change) {
    const std::scoped_lock lock(mutex_);
    change(promises_);
  }

  Moment now() const {
    const std::scoped_lock lock(mutex_);
    return moments_.back();
  }

  std::vector<Moment> moments() const {
    const std::scoped_lock lock(mutex_);
    return moments_;
  }

 private:
  const std::function<Image()> capture_;
  mutable std::mutex mutex_;
  Promises promises_;            // Guarded by mutex_.
  std::vector<Moment> moments_;  // Guarded by mutex_.
};

}  // namespace millrace
