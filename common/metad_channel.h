#pragma once

#include <memory>

#include "common/cluster_config.h"

namespace grpc {
class Channel;
class ChannelArguments;
class Status;
}  // namespace grpc

namespace millrace {

// For a channel that uses no proxy, and reconnects promptly when its peer comes back.
grpc::ChannelArguments DirectChannelArguments();

// Such a channel, whose calls bear the cluster's token.
std::shared_ptr<grpc::Channel> OpenMetadChannel(const ClusterConfig& cluster,
                                                const HostPort& metad);

// Why such a call failed: EACCES if the token or the certificate is wrong, and else EHOSTUNREACH.
absl::Status MetadCallFailure(const HostPort& metad, const grpc::Status& outcome);

}  // namespace millrace
