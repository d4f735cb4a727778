#include "metad/net/service.h"

#include <grpcpp/grpcpp.h>
#include <grpcpp/passive_listener.h>

#include <future>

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

  grpc::Status Status(grpc::ServerContext*, const proto::GetStatus* request,
                      proto::ClusterStatus* reply) override {
    *reply = core_.Status(*request);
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
    grpc::ResourceQuota quota;
    grpc::ServerBuilder builder;
    builder.SetResourceQuota(quota.SetMaxThreads(kMaxGrpcThreads));
    builder.AddChannelArgument(GRPC_ARG_ENABLE_CHANNELZ, 0);
    builder.AddChannelArgument(GRPC_ARG_MAX_CONCURRENT_STREAMS, 64);
    builder.SetMaxReceiveMessageSize(kMaxMessageBytes);
    builder.experimental().AddPassiveListener(grpc::InsecureServerCredentials(), intake_);
    builder.RegisterService(&methods_.emplace(core));
    server_ = builder.BuildAndStart();
    if (server_ == nullptr) return Error(EIO, "cannot start gRPC");

    // The other half of the cores is for the kernel's network stack and for RocksDB's own threads.
    while (lanes_.size() < ScaledByCores(2, kMaxLanes)) {
      ASSIGN_OR_RETURN(lanes_.emplace_back(), Lane::Start(core));
    }
    listener_->Serve(
        [this](UniqueFd socket) { lanes_[sessions_++ % lanes_.size()]->Adopt(std::move(socket)); },
        [this](UniqueFd socket) { intake_->AcceptConnectedFd(socket.release()).IgnoreError(); });
    return absl::OkStatus();
  }

 private:
  std::unique_ptr<Listener> listener_;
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
