// Works through the moves that metad has given this target.
//
// It remembers nothing across a restart: metad lists a move until it has heard the result. While
// clients are at work, metad allows it only a part of the time, and it rests for the remainder.
#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <set>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "blob/targets.h"
#include "proto/cluster.pb.h"
#include "stored/observations.h"
#include "stored/store/store.h"

namespace millrace::stored {

struct MoveOrders {
  std::vector<proto::MoveOrder> moves;  // All of them.
  std::vector<proto::TargetInfo> targets;
  uint64_t targets_version = 0;
  uint32_t percent = 0;
};

// Thread-safe.
class Mover {
 public:
  // `on_result` must not call back.
  Mover(std::string cluster, std::shared_ptr<const Signer> signer, TargetId self, Store& store,
        Observations& observations, std::function<void()> on_result);
  ~Mover();

  // Moves that are no longer listed stop at their next step, and their results are forgotten.
  void Follow(MoveOrders orders);

  std::vector<proto::MoveResult> results() const;
  blob::Targets& targets() { return targets_; }
  uint64_t targets_version() const { return targets_version_; }

 private:
  using Key = std::pair<uint64_t, uint32_t>;  // Blob and generation.

  void Work(size_t number);
  absl::Status Pace(const Key& key, absl::Time& resumed);

  const TargetId self_;
  Store& store_;
  const std::function<void()> on_result_;
  blob::Targets targets_;
  std::atomic<uint64_t> targets_version_ = 0;

  mutable std::mutex mutex_;  // Guards all below.
  std::condition_variable changed_;
  std::deque<proto::MoveOrder> waiting_;
  std::set<Key> begun_;  // And still listed.
  std::map<Key, absl::Status> results_;
  uint32_t percent_ = 0;
  bool stopping_ = false;
  std::vector<std::jthread> threads_;
};

}  // namespace millrace::stored
