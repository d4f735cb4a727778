// A metad without a network or timers. The test moves its clock, and speaks for its targets.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "common/testing.h"
#include "metad/core.h"
#include "metad/testing/faulty_journal.h"

namespace millrace::metad {

// Checks the store's invariants when it ends, unless the test has damaged it.
class TestMetad {
 public:
  static constexpr std::string_view kCluster = "test";
  static constexpr absl::Duration kLease = absl::Seconds(5);
  static constexpr absl::Duration kClientTimeout = absl::Seconds(30);

  // It has three targets, and the root has two copies and is open to all.
  explicit TestMetad(uint32_t name_hash_bits = kMaxNameHashBits);
  // On a database that is formatted, and on its own log: there is no journal(), and no Restart.
  TestMetad(std::unique_ptr<Database> database, std::string boot);
  ~TestMetad();

  Core& core() { return *core_; }
  FaultyJournal& journal() { return *journal_; }
  ManualClock& clock() { return clock_; }
  const View& view() const { return database_->latest(); }

  // Every client must reconnect afterwards. A power cut loses that many unsynced batches.
  void Restart(size_t lost_batches = 0);
  void CutPower() { Restart(SIZE_MAX); }

  void Damage(const std::string& key);

  // Lets time pass, with metad awake.
  void Pass(absl::Duration time);

  void ReclaimAll();

  // As target `id` would send it, with 1 GiB free.
  static proto::Heartbeat HeartbeatOf(uint32_t id);
  proto::HeartbeatReply Send(const proto::Heartbeat& heartbeat);
  proto::SweepReply Send(const proto::Sweep& sweep);
  proto::ClusterStatus Status();

  // Has the target carry out all its orders, and returns them.
  std::vector<proto::DeleteOrder> TakeOrders(uint32_t target);

 private:
  void Open();

  ScratchDirectory directory_;
  ManualClock clock_;
  std::unique_ptr<Database> database_;
  std::unique_ptr<FaultyJournal> journal_;
  std::unique_ptr<Core> core_;
  bool damaged_ = false;
  std::string boot_ = "0";
};

}  // namespace millrace::metad
