// metad, as a target sees it. proto/cluster.proto describes the fields.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <stop_token>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/cluster_config.h"
#include "fabric/address.h"
#include "stored/gate.h"
#include "stored/heal/mover.h"
#include "stored/observations.h"
#include "stored/store/records.h"
#include "stored/store/space.h"

namespace millrace::stored {

// Thread-safe. A call fails with EAGAIN if it gets no answer within a few seconds or is stopped.
// Any other error is metad's own.
class Metad {
 public:
  // What does not change while the target runs.
  struct Introduction {
    std::string drive;
    std::string name;
    std::string host;
    std::string path;
    std::vector<fabric::Address> addresses;
    std::string metrics = {};
  };

  struct Report {
    Membership membership;
    Space::Usage usage;
    std::vector<DeleteOrder> done;
    std::vector<std::string> problems;
    std::vector<std::string> warnings;
    bool stopping = false;
    bool trusts = false;
    std::vector<proto::MoveResult> moved = {};
    uint64_t targets_version = 0;
    Observations::Batch observed = {};
    std::optional<proto::TierReport> tiers = {};
  };

  struct Answer {
    TargetId target;
    uint64_t journal_position = 0;
    std::vector<DeleteOrder> orders;
    MoveOrders moves = {};
    bool hurry = false;
    bool trust = false;
    bool sweep = false;
    proto::TierOrders tiers = {};
  };

  // It tells the gate, which must outlive the result, of revocations.
  static std::unique_ptr<Metad> Connect(const ClusterConfig& cluster, Introduction introduction,
                                        Gate& gate);

  virtual ~Metad() = default;

  virtual absl::StatusOr<Answer> SendHeartbeat(const Report& report, std::stop_token stop) = 0;
  virtual absl::StatusOr<Answer> FindOrphans(TargetId target, std::span<const Holding> holdings,
                                             std::stop_token stop) = 0;
};

}  // namespace millrace::stored
