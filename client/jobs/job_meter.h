// What one job has done through this client, until it is reported to metad.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <string_view>

#include "common/monitoring/instruments.h"
#include "proto/activity.pb.h"

namespace millrace::client {

// Any thread may record, with no lock and no allocation. One at a time may take.
class JobMeter {
 public:
  struct EndSpan {
    void operator()(monitoring::WaitClock* clock) const { clock->End(monitoring::NowMicros()); }
  };
  // The time counts for as long as this is set.
  using Span = std::unique_ptr<monitoring::WaitClock, EndSpan>;

  void NoteRead(uint64_t bytes) { read_bytes_.fetch_add(bytes, std::memory_order_relaxed); }
  void NoteWritten(uint64_t bytes) { written_bytes_.fetch_add(bytes, std::memory_order_relaxed); }
  void NoteOperation() { operations_.fetch_add(1, std::memory_order_relaxed); }

  [[nodiscard]] Span BeginWait() { return Begin(waiting_); }
  [[nodiscard]] Span BeginOperation() {
    NoteOperation();
    return BeginWait();
  }
  [[nodiscard]] Span BeginEpoch() { return Begin(loading_); }
  [[nodiscard]] Span BeginLoaderWait() { return Begin(loader_waiting_); }

  // All since the last call.
  proto::Load Take();

 private:
  static Span Begin(monitoring::WaitClock& clock) {
    clock.Begin(monitoring::NowMicros());
    return Span(&clock);
  }

  std::atomic<uint64_t> read_bytes_ = 0;
  std::atomic<uint64_t> written_bytes_ = 0;
  std::atomic<uint64_t> operations_ = 0;
  monitoring::WaitClock waiting_;
  monitoring::WaitClock loading_;
  monitoring::WaitClock loader_waiting_;
};

// Adds nothing for a job that has done nothing.
void AddJob(std::string_view name, proto::Load load, proto::Activity& activity);

}  // namespace millrace::client
