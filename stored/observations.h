// What a target has noticed in its work, and is to tell metad in its next heartbeat.
#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>
#include <set>
#include <utility>

#include "common/ids.h"
#include "proto/activity.pb.h"
#include "stored/traffic.h"

namespace millrace::stored {

// Thread-safe.
class Observations {
 public:
  struct BadCopy {
    BlobId blob;
    uint32_t chunk = 0;
    TargetId target;

    auto operator<=>(const BadCopy&) const = default;
  };

  struct Batch {
    std::set<BadCopy> bad_copies;
    uint32_t drive_errors = 0;
    bool served_clients = false;
    proto::Load load = {};
  };

  // Beyond so many, bad copies are left for the next scrub to find again.
  static constexpr size_t kMaxBadCopies = 4096;

  void NoteBadCopy(const BadCopy& copy) {
    traffic_.bad_copies.Add();
    Keep(copy);
  }
  void NoteDriveError() {
    traffic_.drive_errors.Add();
    ++drive_errors_;
  }
  void NoteClient() {
    if (!served_clients_.load(std::memory_order_relaxed)) served_clients_ = true;
  }

  Traffic& traffic() { return traffic_; }

  Batch Take() {
    const std::scoped_lock lock(mutex_);
    return {std::exchange(bad_copies_, {}), drive_errors_.exchange(0),
            served_clients_.exchange(false), TakeLoad()};
  }
  // For a batch that metad did not get.
  void PutBack(const Batch& batch) {
    for (const BadCopy& copy : batch.bad_copies) Keep(copy);
    drive_errors_ += batch.drive_errors;
  }

 private:
  void Keep(const BadCopy& copy) {
    const std::scoped_lock lock(mutex_);
    if (bad_copies_.size() < kMaxBadCopies) bad_copies_.insert(copy);
  }

  // Needs mutex_.
  proto::Load TakeLoad() {
    proto::Load all;
    all.set_read_bytes(traffic_.read_bytes.Read());
    all.set_written_bytes(traffic_.written_bytes.Read());
    for (const auto* requests : {&traffic_.reads, &traffic_.writes, &traffic_.tier_reads}) {
      all.set_operations(all.operations() + requests->Read().count);
    }
    proto::Load load;
    load.set_read_bytes(all.read_bytes() - reported_.read_bytes());
    load.set_written_bytes(all.written_bytes() - reported_.written_bytes());
    load.set_operations(all.operations() - reported_.operations());
    reported_ = all;
    return load;
  }

  Traffic traffic_;
  std::mutex mutex_;
  std::set<BadCopy> bad_copies_;  // Guarded by mutex_.
  proto::Load reported_;          // Guarded by mutex_.
  std::atomic<uint32_t> drive_errors_ = 0;
  std::atomic<bool> served_clients_ = false;
};

}  // namespace millrace::stored
