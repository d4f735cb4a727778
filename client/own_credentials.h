// Who this process is.
#pragma once

#include <cstdint>

#include "common/cluster_config.h"
#include "proto/types.pb.h"

namespace millrace::client {

// Those of the token's user, if the cluster's token is for one, and else of this process.
proto::Credentials OwnCredentials(const ClusterConfig& cluster);
uint32_t OwnUmask();

}  // namespace millrace::client
