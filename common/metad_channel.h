#pragma once

#include <memory>

#include "common/cluster_config.h"

namespace grpc {
class Channel;
class Status;
}  // namespace grpc

namespace millrace {

// A channel to a metad that uses no proxy, and reconnects promptly when the metad comes back.
// Its calls bear the cluster's token.
std::shared_ptr<grpc::Channel> OpenMetadChannel(const ClusterConfig& cluster,
                                                const HostPort& metad);

// Why such a call failed: EACCES if the token or the certificate is wrong, and else EHOSTUNREACH.
absl::Status MetadCallFailure(const HostPort& metad, const grpc::Status& outcome);

}  // namespace millrace
