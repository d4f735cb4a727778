#include "metad/failover/peers.h"

#include <grpcpp/channel.h>
#include <grpcpp/client_context.h>

#include <algorithm>
#include <atomic>
#include <fstream>

#include "common/metad_channel.h"
#include "common/text.h"
#include "metad/repeat.h"
#include "proto/metad_service.grpc.pb.h"

namespace millrace::metad {
namespace {

// A leader that is frozen, or cut off, never ends its stream.
constexpr absl::Duration kLongestStall = absl::Seconds(5);
constexpr std::chrono::seconds kTimeToDescribe(2);

absl::Status Download(const ClusterConfig& cluster, const HostPort& metad, std::ofstream& file,
                      const std::stop_token& stop) {
  proto::GetBackup request;
  request.set_cluster(cluster.id);
  grpc::ClientContext context;
  const std::stop_callback on_stop(stop, [&] { context.TryCancel(); });
  std::atomic<bool> has_moved = true;
  const std::jthread watchdog = Repeat([&] {
    if (!has_moved.exchange(false)) context.TryCancel();
    return kLongestStall;
  });

  const auto stub = proto::Metad::NewStub(OpenMetadChannel(cluster, metad));
  const auto reader = stub->Backup(&context, request);
  absl::Status status;
  for (proto::BackupBytes next; status.ok() && reader->Read(&next); has_moved = true) {
    status = FromProto(next.error());
    if (!file.write(next.bytes().data(), std::ssize(next.bytes())).flush()) {
      status = SystemError("cannot store it");
    }
  }
  if (!status.ok()) context.TryCancel();
  const grpc::Status outcome = reader->Finish();
  return !status.ok() || outcome.ok() ? status : MetadCallFailure(metad, outcome);
}

}  // namespace

absl::StatusOr<BackupFile> FetchCheckpoint(const ClusterConfig& cluster,
                                           const std::filesystem::path& path,
                                           const std::stop_token& stop) {
  for (const HostPort& metad : cluster.metads) {
    std::ofstream file(path, std::ios::binary | std::ios::trunc);
    if (!file) return SystemError("cannot make " + Quote(path.native()));
    const absl::Status fetched = Download(cluster, metad, file, stop);
    if (fetched.ok()) return BackupFile::Open(path);
    if (ErrnoOf(fetched) != EHOSTUNREACH) return fetched;
  }
  return Error(EHOSTUNREACH, "no leader can be reached");
}

bool HasPeerWithFiles(const ClusterConfig& cluster, std::string_view own_name) {
  return std::ranges::any_of(cluster.metads, [&](const HostPort& metad) {
    grpc::ClientContext context;
    context.set_deadline(std::chrono::system_clock::now() + kTimeToDescribe);
    proto::GetStatus request;
    request.set_cluster(cluster.id);
    proto::MetadState state;
    const auto stub = proto::Metad::NewStub(OpenMetadChannel(cluster, metad));
    return stub->Describe(&context, request, &state).ok() && state.name() != own_name &&
           state.has_files();
  });
}

}  // namespace millrace::metad
