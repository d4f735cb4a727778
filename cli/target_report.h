// The targets, as `status` and `target list` show them.
#pragma once

#include <string>

#include "cli/json.h"
#include "proto/cluster.pb.h"

namespace millrace::cli {

Json::Array TargetsJson(const proto::ClusterStatus& status);
std::string FormatTargets(const proto::ClusterStatus& status);

}  // namespace millrace::cli
