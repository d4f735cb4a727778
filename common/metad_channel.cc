#include "common/metad_channel.h"

#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>
#include <grpcpp/support/channel_arguments.h>

#include "absl/log/globals.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "common/error.h"
#include "common/limits.h"

namespace millrace {

namespace {

std::shared_ptr<grpc::ChannelCredentials> ChannelCredentialsOf(const ClusterConfig& cluster) {
  if (!cluster.is_secure()) return grpc::InsecureChannelCredentials();
  const std::string certificate = DecodeCertificate(cluster.certificate).value_or("");
  return grpc::CompositeChannelCredentials(
      grpc::SslCredentials({.pem_root_certs = ToPem("CERTIFICATE", certificate)}),
      grpc::AccessTokenCredentials(cluster.TokenToShow()));
}

}  // namespace

grpc::ChannelArguments DirectChannelArguments() {
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(kMaxMessageBytes);
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  arguments.SetInt(GRPC_ARG_ENABLE_CHANNELZ, 0);
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 500);
  // gRPC would log each failed handshake, and the callers say it once.
  absl::SetMinLogLevel(std::max(absl::MinLogLevel(), absl::LogSeverityAtLeast::kFatal));
  return arguments;
}

std::shared_ptr<grpc::Channel> OpenMetadChannel(const ClusterConfig& cluster,
                                                const HostPort& metad) {
  grpc::ChannelArguments arguments = DirectChannelArguments();
  // A scan or a backup has no deadline, and must still end if metad is frozen or cut off.
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, 5'000);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, 15'000);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  if (cluster.is_secure()) arguments.SetSslTargetNameOverride(std::string(kCertifiedName));
  return grpc::CreateCustomChannel("dns:///" + metad.ToString(), ChannelCredentialsOf(cluster),
                                   arguments);
}

absl::Status MetadCallFailure(const HostPort& metad, const grpc::Status& outcome) {
  const std::string where = "metad at " + metad.ToString();
  if (outcome.error_code() == grpc::StatusCode::UNAUTHENTICATED ||
      outcome.error_code() == grpc::StatusCode::PERMISSION_DENIED) {
    return Error(EACCES, absl::StrCat(where, " refuses: ", outcome.error_message()));
  }
  if (absl::StrContains(outcome.error_message(), "certificate verify failed")) {
    return Error(EACCES, where + " has the certificate of another cluster");
  }
  return Error(EHOSTUNREACH, absl::StrCat("cannot reach ", where, ": ", outcome.error_message()));
}

}  // namespace millrace
