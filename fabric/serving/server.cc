// A worker is a thread, an endpoint, an event loop, a pool of buffers and a handler. Workers share
// nothing.
#include "fabric/server.h"

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <deque>
#include <thread>
#include <utility>

#include "absl/log/check.h"
#include "absl/strings/str_cat.h"
#include "common/error.h"
#include "common/host_port.h"
#include "fabric/buffer_pool.h"
#include "fabric/serving/responder.h"
#include "fabric/transport/event_loop.h"
#include "fabric/transport/provider.h"
#include "fabric/tuning.h"

namespace millrace::fabric {
namespace {

class WorkerThread {
 public:
  WorkerThread(Interface interface, const ServerOptions& options, const ServerTuning& tuning,
               std::unique_ptr<EventLoop> loop)
      : loop_(std::move(loop)), responder_(std::move(interface), options, tuning, pool_, *loop_) {}
  ~WorkerThread() { Stop(); }

  absl::StatusOr<Address> Bind() { return responder_.Open(); }

  void Start(const Server::HandlerFactory& make_handler) {
    CHECK(!thread_.joinable() && !stopping_);
    thread_ = std::thread([this, make_handler] { Run(make_handler); });
  }

  void Stop() {
    if (stopping_.exchange(true)) return;
    if (!thread_.joinable()) return Close();
    loop_->Wake();
    thread_.join();
  }

  bool is_this_thread() const { return thread_id_ == std::this_thread::get_id(); }
  BufferPool& pool() const { return *pool_; }

 private:
  void Run(const Server::HandlerFactory& make_handler) {
    pthread_setname_np(pthread_self(), "fabric-worker");
    thread_id_ = std::this_thread::get_id();
    const std::unique_ptr<Handler> handler = make_handler(*loop_);
    while (!stopping_) {
      responder_.Turn(*handler);
      handler->Flush();
      loop_->Wait(responder_.PrepareToWait());
    }
    Close();
  }

  // In this order, because a task that is refused destroys its exchange on the poster's thread.
  void Close() {
    responder_.Close();
    loop_->Close();
  }

  const std::shared_ptr<BufferPool> pool_ = std::make_shared<BufferPool>();
  const std::unique_ptr<EventLoop> loop_;
  Responder responder_;
  std::atomic<bool> stopping_ = false;
  std::atomic<std::thread::id> thread_id_;
  std::thread thread_;
};

class FabricServer final : public Server {
 public:
  absl::Status AddWorker(const ServerOptions& options, const ServerTuning& tuning) {
    ASSIGN_OR_RETURN(const SocketAddress host, SocketAddress::Resolve(options.host));
    ASSIGN_OR_RETURN(Interface interface, Interface::Find(options.provider, host));
    if (tuning.ignore_ordering) interface.info->tx_attr->msg_order = FI_ORDER_NONE;
    ASSIGN_OR_RETURN(std::unique_ptr<EventLoop> loop, EventLoop::Create());
    const absl::StatusOr<Address> address =
        workers_.emplace_back(std::move(interface), options, tuning, std::move(loop)).Bind();
    const int error = ErrnoOf(address.status());
    const std::string where = HostPort{.host = options.host, .port = options.port}.ToString();
    // verbs reports a port that is taken by no longer finding the interface that it has just
    // offered.
    if (error == EADDRINUSE || (error == ENODATA && options.port != 0)) {
      return Error(EADDRINUSE,
                   absl::StrCat(where, " is already in use: stop what listens there, or ",
                                "choose another port"));
    }
    RETURN_IF_ERROR(WithContext(address.status(), "listening on " + where));
    addresses_.push_back(*address);
    return absl::OkStatus();
  }

  void Start(HandlerFactory make_handler) override {
    for (WorkerThread& worker : workers_) worker.Start(make_handler);
  }

  void Stop() override {
    for (WorkerThread& worker : workers_) worker.Stop();
  }
  ~FabricServer() override { Stop(); }

  const std::vector<Address>& addresses() const override { return addresses_; }

  absl::StatusOr<std::shared_ptr<Buffer>> Allocate(size_t size) override {
    const auto own = std::ranges::find_if(workers_, &WorkerThread::is_this_thread);
    return (own != workers_.end() ? *own : workers_.front()).pool().Allocate(size);
  }

 private:
  std::deque<WorkerThread> workers_;
  std::vector<Address> addresses_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Server>> OpenServer(const ServerOptions& options,
                                                   const ServerTuning& tuning) {
  auto server = std::make_unique<FabricServer>();
  RETURN_IF_ERROR(server->AddWorker(options, tuning));
  ServerOptions further = options;
  further.port = 0;
  for (unsigned i = 1; i < options.workers; ++i)
    RETURN_IF_ERROR(server->AddWorker(further, tuning));
  return server;
}

absl::StatusOr<std::unique_ptr<Server>> Server::Open(const ServerOptions& options) {
  return OpenServer(options, {});
}

}  // namespace millrace::fabric
