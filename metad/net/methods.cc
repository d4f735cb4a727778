#include "metad/net/methods.h"

#include <grpcpp/grpcpp.h>

#include <future>

#include "absl/strings/strip.h"
#include "common/error.h"
#include "common/version.h"
#include "metad/core.h"
#include "metad/net/seat.h"
#include "proto/metad_service.grpc.pb.h"

namespace millrace::metad {
namespace {

template <typename Metadata>
std::string_view ValueIn(const Metadata& metadata, const char* key) {
  const auto found = metadata.find(key);
  if (found == metadata.end()) return {};
  return {found->second.data(), found->second.size()};
}

// A standby does not look for revocations. All that it tells such a bearer is its own state.
template <typename Metadata>
absl::StatusOr<Bearer> BearerIn(const Host& host, const Metadata& metadata) {
  const std::string_view token = absl::StripPrefix(ValueIn(metadata, "authorization"), "Bearer ");
  if (host.core != nullptr) return host.core->tokens().Admit(token);
  if (!host.key) return Bearer();
  ASSIGN_OR_RETURN(Bearer bearer, VerifyToken(*host.key, token));
  if (HasExpired(bearer.expires, Clock::Real().WallNanos())) return TokenExpired();
  return bearer;
}

class Doorkeeper final : public grpc::AuthMetadataProcessor {
 public:
  explicit Doorkeeper(const Host& host) : host_(host) {}

  bool IsBlocking() const override { return false; }

  grpc::Status Process(const InputMetadata& metadata, grpc::AuthContext*, OutputMetadata*,
                       OutputMetadata*) override {
    const absl::StatusOr<Bearer> bearer = BearerIn(host_, metadata);
    if (!bearer.ok()) {
      return {grpc::StatusCode::UNAUTHENTICATED, std::string(bearer.status().message())};
    }
    const std::string_view path = ValueIn(metadata, ":path");
    if (bearer->is_administrator || path == "/millrace.proto.Metad/Status" ||
        path == "/millrace.proto.Metad/GetActivity" || path == "/millrace.proto.Metad/Describe") {
      return grpc::Status::OK;
    }
    return {
        grpc::StatusCode::PERMISSION_DENIED,
        "only the administrator may do this: it takes the cluster's own file, which has the key"};
  }

 private:
  const Host& host_;
};

grpc::Status TryAgainUnless(const absl::Status& status) {
  if (status.ok()) return grpc::Status::OK;
  return {grpc::StatusCode::UNAVAILABLE, std::string(status.message())};
}

absl::Status Await(absl::FunctionRef<void(Core::Done)> start) {
  const auto done = std::make_shared<std::promise<absl::Status>>();
  start([done](const absl::Status& status) { done->set_value(status); });
  return done->get_future().get();
}

class Methods final : public proto::Metad::Service {
 public:
  explicit Methods(const Host& host) : host_(host), core_(host.core) {}

  grpc::Status SendHeartbeat(grpc::ServerContext*, const proto::Heartbeat* request,
                             proto::HeartbeatReply* reply) override {
    return AsLeader([&](Core::Done done) { core_->Heartbeat(*request, *reply, std::move(done)); });
  }

  grpc::Status FindOrphans(grpc::ServerContext*, const proto::Sweep* request,
                           proto::SweepReply* reply) override {
    return AsLeader(
        [&](Core::Done done) { core_->FindOrphans(*request, *reply, std::move(done)); });
  }

  grpc::Status Administer(grpc::ServerContext*, const proto::AdminRequest* request,
                          proto::AdminReply* reply) override {
    return AsLeader([&](const Core::Done& done) {
      *reply = core_->Administer(*request);
      done(absl::OkStatus());
    });
  }

  grpc::Status Status(grpc::ServerContext* context, const proto::GetStatus* request,
                      proto::ClusterStatus* reply) override {
    return AsLeader([&](const Core::Done& done) {
      *reply = core_->Status(*request, /*with_clients=*/IsAdministrator(*context));
      done(absl::OkStatus());
    });
  }

  grpc::Status GetActivity(grpc::ServerContext* context, const proto::GetStatus* request,
                           proto::ClusterActivity* reply) override {
    return AsLeader([&](const Core::Done& done) {
      *reply = core_->Activity(*request, /*with_descriptions=*/IsAdministrator(*context));
      done(absl::OkStatus());
    });
  }

  grpc::Status Backup(grpc::ServerContext*, const proto::GetBackup* request,
                      grpc::ServerWriter<proto::BackupBytes>* stream) override {
    if (const absl::Status leads = CheckLeads(); !leads.ok()) return TryAgainUnless(leads);
    const absl::Status status = core_->Backup(*request, [stream](std::string bytes) {
      proto::BackupBytes next;
      next.set_bytes(std::move(bytes));
      return stream->Write(next) ? absl::OkStatus() : Error(EPIPE);
    });
    if (status.ok()) return grpc::Status::OK;
    proto::BackupBytes failure;
    ToProto(status, failure.mutable_error());
    return stream->Write(failure) ? grpc::Status::OK : grpc::Status::CANCELLED;
  }

  grpc::Status Describe(grpc::ServerContext*, const proto::GetStatus* request,
                        proto::MetadState* reply) override {
    return Tell(CheckIsOurs(request->cluster()), *reply);
  }

  grpc::Status Reseed(grpc::ServerContext*, const proto::ReseedRequest* request,
                      proto::MetadState* reply) override {
    absl::Status status = CheckIsOurs(request->cluster());
    if (host_.seat == nullptr) status.Update(Error(EINVAL, "this metad runs without etcd"));
    if (status.ok()) status = host_.seat->Reseed(request->generation());
    return Tell(status, *reply);
  }

 private:
  bool IsAdministrator(const grpc::ServerContext& context) const {
    const absl::StatusOr<Bearer> bearer = BearerIn(host_, context.client_metadata());
    return bearer.ok() && bearer->is_administrator;
  }

  absl::Status CheckIsOurs(std::string_view cluster) const {
    if (cluster == host_.cluster) return absl::OkStatus();
    return Error(EINVAL, "this metad belongs to another cluster");
  }

  absl::Status CheckLeads() const {
    if (core_ == nullptr) return Error(EAGAIN, "it is a standby");
    return core_->tables().store.journal().CheckAuthority();
  }

  grpc::Status AsLeader(absl::FunctionRef<void(Core::Done)> start) const {
    absl::Status status = CheckLeads();
    if (status.ok()) status = Await(start);
    if (!status.ok()) return TryAgainUnless(status);
    Syncer& syncer = core_->tables().store.syncer();
    return TryAgainUnless(Await([&](Core::Done done) { syncer.WhenSafeToTell(std::move(done)); }));
  }

  grpc::Status Tell(const absl::Status& outcome, proto::MetadState& state) const {
    if (!outcome.ok()) {
      ToProto(outcome, state.mutable_error());
      return grpc::Status::OK;
    }
    if (host_.seat != nullptr) host_.seat->Describe(state);
    state.set_name(host_.name);
    state.set_metrics(host_.metrics);
    state.set_version(kVersion);
    state.set_leads(CheckLeads().ok());
    return grpc::Status::OK;
  }

  const Host& host_;
  Core* const core_;
};

}  // namespace

std::unique_ptr<grpc::Service> MethodsOf(const Host& host) {
  return std::make_unique<Methods>(host);
}

std::shared_ptr<grpc::ServerCredentials> ServerCredentialsOf(const Host& host) {
  if (!host.key) return grpc::InsecureServerCredentials();
  grpc::SslServerCredentialsOptions options;
  options.pem_key_cert_pairs.push_back(
      {.private_key = ToPem("EC PRIVATE KEY", host.key->private_key()),
       .cert_chain = ToPem("CERTIFICATE", host.key->certificate())});
  std::shared_ptr<grpc::ServerCredentials> credentials = grpc::SslServerCredentials(options);
  credentials->SetAuthMetadataProcessor(std::make_shared<Doorkeeper>(host));
  return credentials;
}

}  // namespace millrace::metad
