// The targets, as `status` and `target list` show them.
#pragma once

#include <string>

#include "cli/json.h"
#include "proto/cluster.pb.h"

namespace millrace::cli {

// A version is empty if it is not known.
Json VersionJson(const std::string& version);
Json MetricsJson(const std::string& address);  // Its URL, or null.
std::string VersionText(const std::string& version);

Json::Array TargetsJson(const proto::ClusterStatus& status);
std::string FormatTargets(const proto::ClusterStatus& status);

}  // namespace millrace::cli
