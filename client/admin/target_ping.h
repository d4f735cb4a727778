#pragma once

#include <span>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "proto/types.pb.h"

namespace millrace::admin {

// Whether each answers this machine over the fabric. They are asked together, and with no token.
std::vector<absl::Status> PingTargets(const std::string& cluster_id,
                                      std::span<const proto::TargetInfo> targets);

}  // namespace millrace::admin
