#include "client/cluster_status.h"

#include <grpcpp/channel.h>
#include <grpcpp/client_context.h>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "common/error.h"
#include "common/metad_channel.h"
#include "proto/metad_service.grpc.pb.h"

namespace millrace {

absl::StatusOr<proto::ClusterStatus> FetchClusterStatus(const ClusterConfig& config,
                                                        absl::Duration timeout) {
  const HostPort& metad = config.metads.front();
  grpc::ClientContext context;
  context.set_deadline(absl::ToChronoTime(absl::Now() + timeout));
  proto::GetStatus request;
  request.set_cluster(config.id);
  proto::ClusterStatus status;
  const grpc::Status outcome =
      proto::Metad::NewStub(OpenMetadChannel(config, metad))->Status(&context, request, &status);
  if (!outcome.ok()) return MetadCallFailure(metad, outcome);
  RETURN_IF_ERROR(FromProto(status.error()));
  return status;
}

}  // namespace millrace
