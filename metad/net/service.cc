#include "metad/net/service.h"

#include <grpcpp/grpcpp.h>
#include <grpcpp/passive_listener.h>

#include <mutex>

#include "absl/log/globals.h"
#include "common/error.h"
#include "common/limits.h"
#include "common/machine.h"
#include "metad/net/lane.h"
#include "metad/net/listener.h"
#include "metad/net/methods.h"

namespace millrace::metad {
namespace {

constexpr unsigned kMaxLanes = 32;
constexpr int kMaxGrpcThreads = 256;
constexpr size_t kMaxGrpcBytes = 256 * kMiB;

// The connections of one host.
class Front {
 public:
  explicit Front(Host host) : host_(std::move(host)) {}
  Front(const Front&) = delete;
  Front& operator=(const Front&) = delete;

  ~Front() {
    lanes_.clear();
    if (server_ != nullptr) server_->Shutdown(std::chrono::system_clock::now());
  }

  absl::Status Start() {
    absl::SetMinLogLevel(absl::LogSeverityAtLeast::kFatal);  // Or any stranger could fill the log.
    grpc::ResourceQuota quota;
    grpc::ServerBuilder builder;
    builder.SetResourceQuota(quota.SetMaxThreads(kMaxGrpcThreads).Resize(kMaxGrpcBytes));
    builder.AddChannelArgument(GRPC_ARG_ENABLE_CHANNELZ, 0);
    builder.AddChannelArgument(GRPC_ARG_MAX_CONCURRENT_STREAMS, 64);
    builder.AddChannelArgument(GRPC_ARG_MAX_ALLOWED_INCOMING_CONNECTIONS, 8192);
    builder.AddChannelArgument(GRPC_ARG_SERVER_HANDSHAKE_TIMEOUT_MS, 10'000);
    builder.AddChannelArgument(GRPC_ARG_MAX_CONNECTION_IDLE_MS, 30'000);
    builder.AddChannelArgument(GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS, 1000);
    builder.SetMaxReceiveMessageSize(kMaxMessageBytes);
    builder.experimental().AddPassiveListener(ServerCredentialsOf(host_), intake_);
    builder.RegisterService(methods_.get());
    server_ = builder.BuildAndStart();
    if (server_ == nullptr) return Error(EIO, "cannot start gRPC");

    // The other half of the cores is for the kernel's network stack and for RocksDB's own threads.
    while (host_.core != nullptr && lanes_.size() < ScaledByCores(2, kMaxLanes)) {
      ASSIGN_OR_RETURN(lanes_.emplace_back(), Lane::Start(*host_.core));
    }
    if (host_.key) {
      ASSIGN_OR_RETURN(tls_, TlsContext::ForServer(*host_.key));
    }
    return absl::OkStatus();
  }

  void Take(Listener::Kind kind, UniqueFd socket) {
    if (kind == Listener::Kind::kOther) {
      intake_->AcceptConnectedFd(socket.release()).IgnoreError();
    } else if (!lanes_.empty() && (kind == Listener::Kind::kSession || tls_)) {
      const TlsContext* const tls = kind == Listener::Kind::kTlsSession && tls_ ? &*tls_ : nullptr;
      lanes_[sessions_++ % lanes_.size()]->Adopt(std::move(socket), tls);
    }
  }

 private:
  const Host host_;
  std::optional<TlsContext> tls_;
  const std::unique_ptr<grpc::Service> methods_ = MethodsOf(host_);
  std::unique_ptr<grpc::Server> server_;
  std::unique_ptr<grpc::experimental::PassiveListener> intake_;
  std::vector<std::unique_ptr<Lane>> lanes_;
  size_t sessions_ = 0;
};

class RunningService final : public Service {
 public:
  explicit RunningService(std::unique_ptr<Listener> listener) : listener_(std::move(listener)) {}

  uint16_t port() const override { return listener_->port(); }

  absl::Status Serve(const Host& host) override {
    auto front = std::make_unique<Front>(host);
    const absl::Status started = front->Start();
    if (!started.ok()) front.reset();
    {
      const std::scoped_lock lock(mutex_);
      front_.swap(front);
    }
    std::call_once(listening_,
                   [&] { listener_->Serve(std::bind_front(&RunningService::Take, this)); });
    return started;
  }

 private:
  void Take(Listener::Kind kind, UniqueFd socket) {
    const std::scoped_lock lock(mutex_);
    if (front_ != nullptr) front_->Take(kind, std::move(socket));
  }

  std::mutex mutex_;
  std::unique_ptr<Front> front_;  // Guarded by mutex_.
  std::once_flag listening_;
  const std::unique_ptr<Listener> listener_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Service>> Service::Listen(const HostPort& address) {
  ASSIGN_OR_RETURN(std::unique_ptr<Listener> listener, Listener::Open(address));
  return std::make_unique<RunningService>(std::move(listener));
}

}  // namespace millrace::metad
