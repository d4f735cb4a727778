// What `status` says of the metads.
#pragma once

#include <string>
#include <vector>

#include "cli/json.h"
#include "client/cluster_status.h"

namespace millrace::cli {

struct MetadReport {
  std::string name;  // Empty if it is not known.
  std::string address;
  std::string role;  // "leader", "standby" or "unreachable".
  std::string version = {};
  std::string metrics = {};  // HOST:PORT.
  std::string trouble = {};  // What keeps one of several from taking over.
};

// One for each of `config.metads`. `leader` is null if none was found.
std::vector<MetadReport> ReportMetads(const ClusterConfig& config, const Leader* leader);

// Adds their troubles to its problems.
void AssessMetads(const std::vector<MetadReport>& metads, proto::ClusterStatus& status);

Json::Array MetadsJson(const std::vector<MetadReport>& metads);
std::string FormatMetads(const std::vector<MetadReport>& metads);

}  // namespace millrace::cli
