// What a `join` is to do. Planning makes every check and changes nothing.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "cli/node/node_daemon.h"
#include "common/cluster_config.h"
#include "common/erasure_code.h"

namespace millrace::cli {

struct JoinWishes {
  std::optional<std::string> metad;
  std::optional<uint32_t> metad_number;
  std::vector<std::string> drives;
  std::optional<std::string> interface;
  std::optional<uint32_t> copies;
  std::optional<ErasureCode> erasure;
};

struct JoinPlan {
  struct Step {
    NodeDaemon daemon;
    bool format = false;  // Its directory is empty.
    bool moves = false;   // To another address.
  };

  static absl::StatusOr<JoinPlan> Make(const NodeRoot& root, const ClusterConfig& cluster,
                                       const JoinWishes& wishes);

  std::vector<Step> steps;  // For the daemons that were named, metad first.
  std::map<std::string, std::optional<std::filesystem::path>> programs;  // By role: see systemd.h.
  std::vector<std::string> warnings;
};

}  // namespace millrace::cli
