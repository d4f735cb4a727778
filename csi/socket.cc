#include "csi/socket.h"

#include <grpcpp/create_channel.h>
#include <grpcpp/resource_quota.h>
#include <grpcpp/security/credentials.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>
#include <spdlog/spdlog.h>
#include <sys/stat.h>

#include "absl/time/clock.h"
#include "common/daemon.h"
#include "common/error.h"
#include "common/metad_channel.h"
#include "common/text.h"
#include "common/version.h"
#include "csi/calls.h"
#include "proto/csi.grpc.pb.h"

namespace millrace::csi {
namespace {

constexpr std::string_view kDriverName = "csi.millrace";
constexpr int kMaxCallThreads = 256;
constexpr absl::Duration kProbePatience = absl::Seconds(5);

class IdentityService final : public v1::Identity::Service {
  grpc::Status GetPluginInfo(grpc::ServerContext* /*context*/, const v1::Nothing* /*request*/,
                             v1::PluginInfo* reply) override {
    reply->set_name(kDriverName);
    reply->set_version(kVersion);
    return grpc::Status::OK;
  }

  // They are those of the whole driver, whichever part is asked.
  grpc::Status GetPluginCapabilities(grpc::ServerContext* /*context*/,
                                     const v1::Nothing* /*request*/,
                                     v1::PluginAbilities* reply) override {
    using Abilities = v1::PluginAbilities;
    reply->add_entries()->mutable_service()->set_kind(Abilities::Service::CONTROLLER);
    reply->add_entries()->mutable_expansion()->set_kind(Abilities::Expansion::WHILE_IN_USE);
    return grpc::Status::OK;
  }

  // It does not ask the cluster, whose absence no restart of the driver would mend.
  grpc::Status Probe(grpc::ServerContext* /*context*/, const v1::Nothing* /*request*/,
                     v1::Nothing* /*reply*/) override {
    return grpc::Status::OK;
  }
};

}  // namespace

absl::Status ServeOn(const std::filesystem::path& socket, grpc::Service& service,
                     const std::function<void()>& stopping) {
  IdentityService identity;
  grpc::ServerBuilder builder;
  builder.SetResourceQuota(grpc::ResourceQuota().SetMaxThreads(kMaxCallThreads));
  builder.AddListeningPort("unix:" + socket.native(), grpc::InsecureServerCredentials());
  builder.RegisterService(&identity).RegisterService(&service);
  umask(S_IRWXG | S_IRWXO);
  const std::unique_ptr<grpc::Server> server = builder.BuildAndStart();
  if (server == nullptr) {
    return Error(EIO, "cannot listen at " + Quote(socket.native()) +
                          ": its directory must exist, and the path have at most 107 bytes");
  }
  spdlog::info("serving at {}", Quote(socket.native()));
  AwaitStopSignal();
  stopping();
  server->Shutdown();
  return absl::OkStatus();
}

std::shared_ptr<grpc::Channel> ChannelTo(const std::filesystem::path& socket) {
  return grpc::CreateCustomChannel("unix:" + socket.native(), grpc::InsecureChannelCredentials(),
                                   DirectChannelArguments());
}

absl::Status Probe(const std::filesystem::path& socket) {
  grpc::ClientContext context;
  context.set_deadline(absl::ToChronoTime(absl::Now() + kProbePatience));
  v1::Nothing reply;
  const grpc::Status outcome = v1::Identity::Stub(ChannelTo(socket)).Probe(&context, {}, &reply);
  if (outcome.ok()) return absl::OkStatus();
  return Error(EHOSTUNREACH,
               "nothing answers at " + Quote(socket.native()) + ": " + outcome.error_message());
}

}  // namespace millrace::csi
