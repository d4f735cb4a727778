// Asking the metads how things stand, without registering.
#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "common/cluster_config.h"
#include "proto/cluster.pb.h"
#include "proto/journal.pb.h"

namespace millrace {

struct Leader {
  HostPort address;
  proto::ClusterStatus status;
};

// EHOSTUNREACH if none can be reached. Among several metads it waits for an election.
absl::StatusOr<Leader> FindLeader(const ClusterConfig& config, absl::Duration timeout);
absl::StatusOr<proto::ClusterStatus> FetchClusterStatus(const ClusterConfig& config,
                                                        absl::Duration timeout);

// One for each of `config.metads`.
using MetadStates = std::vector<absl::StatusOr<proto::MetadState>>;
MetadStates FetchMetadStates(const ClusterConfig& config);

// Has one of them begin a new journal on etcd from its own store.
absl::Status AskToReseed(const ClusterConfig& config, const HostPort& metad, uint64_t generation);

}  // namespace millrace
