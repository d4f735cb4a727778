// The way back from the loss of etcd.
#pragma once

#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "common/cluster_config.h"

namespace millrace::cli {

// Has the metad `from`, or else the one that has come furthest, begin a new journal from its store.
// Gives its name once it leads.
absl::StatusOr<std::string> Reseed(const ClusterConfig& config,
                                   const std::optional<std::string>& from);

}  // namespace millrace::cli
