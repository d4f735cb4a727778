#include "csi/mounter/mounter.h"

#include <memory>
#include <mutex>
#include <utility>

#include "common/error.h"
#include "csi/in_flight.h"
#include "csi/mounter/mount_process.h"
#include "csi/socket.h"
#include "proto/mounter.grpc.pb.h"

namespace millrace::csi {
namespace {

class MounterService final : public proto::Mounter::Service {
 public:
  explicit MounterService(std::vector<std::string> flags) : flags_(std::move(flags)) {}

  void KillMounts() {
    const std::scoped_lock lock(mutex_);
    is_stopping_ = true;
    for (const auto& process : processes_) process->Kill();
  }

 private:
  grpc::Status Mount(grpc::ServerContext* /*context*/, const proto::MountOrder* order,
                     proto::Error* reply) override {
    ToProto(CarryOut(*order), reply);
    return grpc::Status::OK;
  }

  absl::Status CarryOut(const proto::MountOrder& order) {
    // A driver that has restarted does not know what it had ordered.
    ASSIGN_OR_RETURN(const auto turn, mountpoints_.Begin(order.mountpoint()));
    ASSIGN_OR_RETURN(const auto process, Start(order));
    return process->AwaitReady();
  }

  absl::StatusOr<std::shared_ptr<MountProcess>> Start(const proto::MountOrder& order) {
    const std::scoped_lock lock(mutex_);
    if (is_stopping_) return Error(EHOSTUNREACH, "the node's mounter is stopping");
    std::erase_if(processes_, [](const auto& process) { return process->has_ended(); });
    ASSIGN_OR_RETURN(auto process, MountProcess::Start(order, flags_));
    return processes_.emplace_back(std::move(process));
  }

  const std::vector<std::string> flags_;
  InFlight mountpoints_;
  std::mutex mutex_;  // Guards all below.
  bool is_stopping_ = false;
  std::vector<std::shared_ptr<MountProcess>> processes_;
};

}  // namespace

absl::Status ServeMounter(const std::filesystem::path& socket, std::vector<std::string> flags) {
  MounterService service(std::move(flags));
  return ServeOn(socket, service, [&] { service.KillMounts(); });
}

}  // namespace millrace::csi
