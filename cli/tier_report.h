// The tiers of a cluster, as `status` and `tier list` show them.
#pragma once

#include <string>

#include "cli/json.h"
#include "proto/cluster.pb.h"

namespace millrace::cli {

Json::Array TiersJson(const proto::ClusterStatus& status);
std::string FormatTiers(const proto::ClusterStatus& status);

}  // namespace millrace::cli
