#include "client/jobs/callers.h"

#include <pthread.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <vector>

#include "common/load.h"

namespace millrace::client {
namespace {

constexpr int kIdleReportsToForget = 2;

}  // namespace

Callers::Callers(FindName find_name)
    : find_name_(std::move(find_name)), wake_(eventfd(0, EFD_CLOEXEC)), namer_([this] {
        pthread_setname_np(pthread_self(), "callers");
        for (eventfd_t count = 0; wake_ && !stopping_; FindNames()) {
          eventfd_read(wake_.get(), &count);
        }
      }) {}

Callers::~Callers() {
  stopping_ = true;
  Wake();
  namer_.join();
}

void Callers::Wake() const { eventfd_write(wake_.get(), 1); }

JobMeter& Callers::MeterOf(pid_t thread) {
  if (thread <= 0) return strangers_;
  const size_t first = (static_cast<size_t>(thread) * kWays) % kSlots;
  for (size_t slot = first; slot < first + kWays; ++slot) {
    if (threads_[slot].load(std::memory_order_relaxed) == thread) return meters_[slot];
  }
  for (size_t slot = first; slot < first + kWays; ++slot) {
    if (pid_t free = 0; threads_[slot].compare_exchange_strong(free, thread)) {
      Wake();
      return meters_[slot];
    }
  }
  return strangers_;
}

void Callers::FindNames() {
  for (size_t slot = 0; slot < kSlots && !stopping_; ++slot) {
    const pid_t thread = threads_[slot];
    if (thread == 0) continue;
    std::unique_lock lock(mutex_);
    if (const Name& name = names_[slot]; name.thread == thread && !name.is_stale) continue;
    lock.unlock();
    const std::optional<std::string> job = find_name_(thread);
    lock.lock();
    if (threads_[slot] != thread) continue;
    Name& name = names_[slot];
    if (job) name.job = *job;
    name.thread = thread;
    name.is_stale = false;
  }
}

void Callers::Report(proto::Activity& activity) {
  std::map<std::string, proto::Load> jobs = {{std::string(kUnknown), strangers_.Take()}};
  bool has_stale_names = false;
  const std::scoped_lock lock(mutex_);
  for (size_t slot = 0; slot < kSlots; ++slot) {
    if (threads_[slot] == 0) continue;
    Name& name = names_[slot];
    const proto::Load load = meters_[slot].Take();
    if (load.ByteSizeLong() != 0) {
      AddLoad(jobs[name.job], load);
      name.idle_reports = 0;
      has_stale_names = name.is_stale = true;  // It may have become another program.
    } else if (++name.idle_reports >= kIdleReportsToForget) {
      // A call that begins just now is counted for the slot's next thread.
      threads_[slot] = 0;
      names_.erase(slot);
    }
  }
  if (has_stale_names) Wake();

  std::vector<std::pair<std::string, proto::Load>> ranked(jobs.begin(), jobs.end());
  std::ranges::sort(ranked, std::greater(), [](const auto& job) { return WeightOf(job.second); });
  proto::Load others;
  for (auto& [name, load] : ranked) {
    if (activity.jobs_size() + 1 < kMaxJobsInReport) {
      AddJob(name, std::move(load), activity);
    } else {
      AddLoad(others, load);
    }
  }
  AddJob(kOtherJobs, std::move(others), activity);
}

}  // namespace millrace::client
