#include "client/jobs/job_meter.h"

#include <utility>

namespace millrace::client {

proto::Load JobMeter::Take() {
  const uint64_t now = monitoring::NowMicros();
  proto::Load load;
  load.set_read_bytes(read_bytes_.exchange(0));
  load.set_written_bytes(written_bytes_.exchange(0));
  load.set_operations(operations_.exchange(0));
  load.set_loader_us(loading_.Take(now));
  load.set_loader_wait_us(loader_waiting_.Take(now));
  load.set_wait_us(waiting_.Take(now) + load.loader_wait_us());
  return load;
}

void AddJob(std::string_view name, proto::Load load, proto::Activity& activity) {
  if (load.ByteSizeLong() == 0) return;
  proto::Activity::Job& job = *activity.add_jobs();
  job.set_name(name);
  *job.mutable_load() = std::move(load);
}

}  // namespace millrace::client
