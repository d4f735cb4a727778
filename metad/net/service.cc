#include "metad/net/service.h"

#include <grpcpp/grpcpp.h>
#include <grpcpp/passive_listener.h>

#include <future>

#include "absl/log/globals.h"
#include "absl/strings/strip.h"
#include "common/error.h"
#include "common/limits.h"
#include "common/machine.h"
#include "metad/core.h"
#include "metad/net/lane.h"
#include "metad/net/listener.h"
#include "proto/metad_service.grpc.pb.h"

namespace millrace::metad {
namespace {

constexpr unsigned kMaxLanes = 32;
constexpr int kMaxGrpcThreads = 256;
constexpr size_t kMaxGrpcBytes = 256 * kMiB;

template <typename Metadata>
std::string_view ValueIn(const Metadata& metadata, const char* key) {
  const auto found = metadata.find(key);
  if (found == metadata.end()) return {};
  return {found->second.data(), found->second.size()};
}

template <typename Metadata>
absl::StatusOr<Bearer> BearerIn(const Core& core, const Metadata& metadata) {
  return core.tokens().Admit(absl::StripPrefix(ValueIn(metadata, "authorization"), "Bearer "));
}

// Turns a call away before its message has been read.
class Doorkeeper final : public grpc::AuthMetadataProcessor {
 public:
  explicit Doorkeeper(const Core& core) : core_(core) {}

  bool IsBlocking() const override { return false; }

  grpc::Status Process(const InputMetadata& metadata, grpc::AuthContext*, OutputMetadata*,
                       OutputMetadata*) override {
    const absl::StatusOr<Bearer> bearer = BearerIn(core_, metadata);
    if (!bearer.ok()) {
      return {grpc::StatusCode::UNAUTHENTICATED, std::string(bearer.status().message())};
    }
    if (bearer->is_administrator || ValueIn(metadata, ":path") == "/millrace.proto.Metad/Status") {
      return grpc::Status::OK;
    }
    return {
        grpc::StatusCode::PERMISSION_DENIED,
        "only the administrator may do this: it takes the cluster's own file, which has the key"};
  }

 private:
  const Core& core_;
};

std::shared_ptr<grpc::ServerCredentials> ServerCredentialsOf(const Core& core) {
  const std::optional<ClusterKey>& key = core.options().key;
  if (!key) return grpc::InsecureServerCredentials();
  grpc::SslServerCredentialsOptions options;
  options.pem_key_cert_pairs.push_back({.private_key = ToPem("EC PRIVATE KEY", key->private_key()),
                                        .cert_chain = ToPem("CERTIFICATE", key->certificate())});
  std::shared_ptr<grpc::ServerCredentials> credentials = grpc::SslServerCredentials(options);
  credentials->SetAuthMetadataProcessor(std::make_shared<Doorkeeper>(core));
  return credentials;
}

grpc::Status Await(absl::FunctionRef<void(Core::Done)> start) {
  const auto done = std::make_shared<std::promise<absl::Status>>();
  start([done](const absl::Status& status) { done->set_value(status); });
  const absl::Status status = done->get_future().get();
  if (status.ok()) return grpc::Status::OK;
  return {grpc::StatusCode::UNAVAILABLE, std::string(status.message())};
}

class Methods final : public proto::Metad::Service {
 public:
  explicit Methods(Core& core) : core_(core) {}

  grpc::Status SendHeartbeat(grpc::ServerContext*, const proto::Heartbeat* request,
                             proto::HeartbeatReply* reply) override {
    return Await([&](Core::Done done) { core_.Heartbeat(*request, *reply, std::move(done)); });
  }

  grpc::Status FindOrphans(grpc::ServerContext*, const proto::Sweep* request,
                           proto::SweepReply* reply) override {
    return Await([&](Core::Done done) { core_.FindOrphans(*request, *reply, std::move(done)); });
  }

  grpc::Status Status(grpc::ServerContext* context, const proto::GetStatus* request,
                      proto::ClusterStatus* reply) override {
    const absl::StatusOr<Bearer> bearer = BearerIn(core_, context->client_metadata());
    *reply = core_.Status(*request, /*with_clients=*/bearer.ok() && bearer->is_administrator);
    return grpc::Status::OK;
  }

  grpc::Status Administer(grpc::ServerContext*, const proto::AdminRequest* request,
                          proto::AdminReply* reply) override {
    *reply = core_.Administer(*request);
    return grpc::Status::OK;
  }

  grpc::Status Backup(grpc::ServerContext*, const proto::GetBackup* request,
                      grpc::ServerWriter<proto::BackupBytes>* stream) override {
    const absl::Status status = core_.Backup(*request, [stream](std::string bytes) {
      proto::BackupBytes next;
      next.set_bytes(std::move(bytes));
      return stream->Write(next) ? absl::OkStatus() : Error(EPIPE);
    });
    if (status.ok()) return grpc::Status::OK;
    proto::BackupBytes failure;
    ToProto(status, failure.mutable_error());
    return stream->Write(failure) ? grpc::Status::OK : grpc::Status::CANCELLED;
  }

 private:
  Core& core_;
};

class RunningService final : public Service {
 public:
  explicit RunningService(std::unique_ptr<Listener> listener) : listener_(std::move(listener)) {}

  ~RunningService() override {
    listener_.reset();
    lanes_.clear();
    if (server_ != nullptr) server_->Shutdown(std::chrono::system_clock::now());
  }

  uint16_t port() const override { return listener_->port(); }

  absl::Status Serve(Core& core) override {
    absl::SetMinLogLevel(absl::LogSeverityAtLeast::kFatal);  // Or any stranger could fill the log.
    grpc::ResourceQuota quota;
    grpc::ServerBuilder builder;
    builder.SetResourceQuota(quota.SetMaxThreads(kMaxGrpcThreads).Resize(kMaxGrpcBytes));
    builder.AddChannelArgument(GRPC_ARG_ENABLE_CHANNELZ, 0);
    builder.AddChannelArgument(GRPC_ARG_MAX_CONCURRENT_STREAMS, 64);
    builder.AddChannelArgument(GRPC_ARG_MAX_ALLOWED_INCOMING_CONNECTIONS, 8192);
    builder.AddChannelArgument(GRPC_ARG_SERVER_HANDSHAKE_TIMEOUT_MS, 10'000);
    builder.AddChannelArgument(GRPC_ARG_MAX_CONNECTION_IDLE_MS, 30'000);
    builder.SetMaxReceiveMessageSize(kMaxMessageBytes);
    builder.experimental().AddPassiveListener(ServerCredentialsOf(core), intake_);
    builder.RegisterService(&methods_.emplace(core));
    server_ = builder.BuildAndStart();
    if (server_ == nullptr) return Error(EIO, "cannot start gRPC");

    // The other half of the cores is for the kernel's network stack and for RocksDB's own threads.
    while (lanes_.size() < ScaledByCores(2, kMaxLanes)) {
      ASSIGN_OR_RETURN(lanes_.emplace_back(), Lane::Start(core));
    }
    if (const std::optional<ClusterKey>& key = core.options().key) {
      ASSIGN_OR_RETURN(tls_, TlsContext::ForServer(*key));
    }
    listener_->Serve(std::bind_front(&RunningService::Take, this));
    return absl::OkStatus();
  }

 private:
  void Take(Listener::Kind kind, UniqueFd socket) {
    if (kind == Listener::Kind::kOther) {
      intake_->AcceptConnectedFd(socket.release()).IgnoreError();
    } else if (kind == Listener::Kind::kSession || tls_) {
      const TlsContext* const tls = kind == Listener::Kind::kTlsSession && tls_ ? &*tls_ : nullptr;
      lanes_[sessions_++ % lanes_.size()]->Adopt(std::move(socket), tls);
    }
  }

  std::unique_ptr<Listener> listener_;
  std::optional<TlsContext> tls_;
  std::optional<Methods> methods_;
  std::unique_ptr<grpc::Server> server_;
  std::unique_ptr<grpc::experimental::PassiveListener> intake_;
  std::vector<std::unique_ptr<Lane>> lanes_;
  size_t sessions_ = 0;  // The listener's thread's own.
};

}  // namespace

absl::StatusOr<std::unique_ptr<Service>> Service::Listen(const HostPort& address) {
  ASSIGN_OR_RETURN(std::unique_ptr<Listener> listener, Listener::Open(address));
  return std::make_unique<RunningService>(std::move(listener));
}

}  // namespace millrace::metad
