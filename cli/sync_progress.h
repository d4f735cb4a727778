#pragma once

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <optional>
#include <string_view>
#include <thread>

#include "absl/time/time.h"
#include "sync/engine.h"
#include "sync/survey.h"

namespace millrace::cli {

// Shows how far a sync is, if standard error is a terminal. The copying does not wait for the
// totals: a second walk finds them meanwhile. Thread-safe.
class SyncProgress {
 public:
  SyncProgress(sync::Tree& source, const sync::Counts& counts, bool wanted);
  SyncProgress(const SyncProgress&) = delete;
  SyncProgress& operator=(const SyncProgress&) = delete;
  ~SyncProgress();  // Erases the line.

  // Prints a line that stays, on standard error.
  void Say(std::string_view line);

 private:
  void Draw();

  const sync::Counts& counts_;
  std::atomic<bool> stopping_ = false;

  std::mutex mutex_;  // Guards the next three, and standard error.
  std::condition_variable stopped_;
  std::optional<sync::Totals> totals_;
  bool drawn_ = false;

  std::jthread surveyor_;
  std::jthread drawer_;
};

}  // namespace millrace::cli
