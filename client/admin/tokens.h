// Issuing and revoking tokens, which takes the cluster's key.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "common/cluster_config.h"
#include "proto/tokens.pb.h"

namespace millrace::admin {

// Has metad record the token, and gives its text. With the same claims, it gives the same again.
absl::StatusOr<std::string> IssueToken(const ClusterConfig& cluster, proto::TokenRecord record);

// ENOENT if no token has that name.
absl::Status RevokeToken(const ClusterConfig& cluster, std::string_view name);

}  // namespace millrace::admin
