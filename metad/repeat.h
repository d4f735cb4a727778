#pragma once

#include <concepts>
#include <condition_variable>
#include <mutex>
#include <stop_token>
#include <thread>

#include "absl/time/time.h"

namespace millrace::metad {

// A thread that calls `step` again and again, each time after the pause that it returned. A step
// that may take long can take the thread's stop token.
template <typename Step>
std::jthread Repeat(Step step) {
  return std::jthread([step = std::move(step)](const std::stop_token& stop) {
    std::mutex mutex;
    std::condition_variable_any stopped;
    while (!stop.stop_requested()) {
      absl::Duration pause;
      if constexpr (std::invocable<Step>) {
        pause = step();
      } else {
        pause = step(stop);
      }
      std::unique_lock lock(mutex);
      stopped.wait_for(lock, stop, absl::ToChronoNanoseconds(pause), [] { return false; });
    }
  });
}

}  // namespace millrace::metad
