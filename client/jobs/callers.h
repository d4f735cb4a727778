// The jobs of the threads that call a mount.
//
// The kernel says only which thread is calling, and the thread that serves it cannot look further:
// reading /proc takes locks that the caller may hold until it is answered. So each caller gets a
// meter in a fixed table, and a thread of our own finds out whose it is.
#pragma once

#include <sys/types.h>

#include <array>
#include <atomic>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <thread>

#include "client/jobs/job_meter.h"
#include "client/jobs/job_name.h"
#include "common/unique_fd.h"

namespace millrace::client {

// Thread-safe.
class Callers {
 public:
  using FindName = std::function<std::optional<std::string>(pid_t thread)>;

  // For the kernel's own requests, threads that we cannot see or that ended at once, and those for
  // which the table has no room.
  static constexpr std::string_view kUnknown = "(unknown)";

  explicit Callers(FindName find_name = JobNameOf);
  ~Callers();

  // It takes no lock and allocates nothing.
  JobMeter& MeterOf(pid_t thread);

  // Adds all since the last report. It never waits for /proc.
  void Report(proto::Activity& activity);

 private:
  static constexpr size_t kSlots = 4096;
  static constexpr size_t kWays = 16;  // A thread may have any of so many slots: one cache line.

  struct Name {
    std::string job{kUnknown};
    pid_t thread = 0;  // For which it was last sought.
    bool is_stale = false;
    int idle_reports = 0;
  };

  void Wake() const;
  void FindNames();

  const FindName find_name_;
  alignas(64) std::array<std::atomic<pid_t>, kSlots> threads_{};  // 0 in a free slot.
  std::array<JobMeter, kSlots> meters_;
  JobMeter strangers_;

  std::mutex mutex_;
  std::map<size_t, Name> names_;  // Guarded by mutex_. By slot.

  const UniqueFd wake_;
  std::atomic<bool> stopping_ = false;
  std::thread namer_;
};

}  // namespace millrace::client
