#include "common/warning.h"

#include <pthread.h>
#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/spdlog.h>

#include <atomic>
#include <memory>
#include <mutex>

#include "absl/base/no_destructor.h"
#include "common/clock.h"
#include "common/flood_gate.h"

namespace millrace {
namespace {

std::atomic<bool> warnings_go_to_log = false;

class WarningLog {
 public:
  WarningLog() { logger_.set_pattern("%Y-%m-%dT%H:%M:%S.%e%z %l %n: %v"); }

  static WarningLog& Get() {
    static absl::NoDestructor<WarningLog> log;
    // A child must not inherit the mutex locked.
    const auto unlock = [] { log->mutex_.unlock(); };
    [[maybe_unused]] static const int watching =
        pthread_atfork([] { log->mutex_.lock(); }, unlock, unlock);
    return *log;
  }

  void Write(std::string_view message) {
    const std::scoped_lock lock(mutex_);
    const absl::Time now = Clock::Real().Now();
    for (const std::string& summary : gate_.TakeSummaries(now)) logger_.warn("{}", summary);
    if (gate_.Admit(message, now)) logger_.warn("{}", message);
  }

 private:
  std::mutex mutex_;
  spdlog::logger logger_{"millrace", std::make_shared<spdlog::sinks::stderr_sink_mt>()};
  FloodGate gate_;  // Guarded by mutex_.
};

}  // namespace

void Warn(std::string_view message) {
  if (warnings_go_to_log) return spdlog::warn("{}", message);
  WarningLog::Get().Write(message);
}

void SendWarningsToLog() { warnings_go_to_log = true; }

}  // namespace millrace
