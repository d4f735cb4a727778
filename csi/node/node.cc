#include "csi/node/node.h"

#include <spdlog/spdlog.h>
#include <sys/mount.h>
#include <sys/stat.h>

#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "common/error.h"
#include "common/text.h"
#include "common/trust/token.h"
#include "csi/calls.h"
#include "csi/ids.h"
#include "csi/in_flight.h"
#include "csi/node/mounts.h"
#include "csi/node_key.h"
#include "csi/socket.h"
#include "millrace/client.h"
#include "proto/csi.grpc.pb.h"
#include "proto/mounter.grpc.pb.h"

namespace millrace::csi {
namespace {

// For a directory that the controller has not made.
constexpr std::string_view kConfigurationSecret = "client.toml";
constexpr absl::Duration kMountPatience = absl::Seconds(100);  // The kubelet has 120.

std::string ValueIn(const google::protobuf::Map<std::string, std::string>& map,
                    std::string_view key) {
  const auto found = map.find(key);
  return found == map.end() ? "" : found->second;
}

bool IsReadOnly(const v1::PublishRequest& request) {
  const v1::Usage::Mode mode = request.usage().access().mode();
  return request.read_only() || mode == v1::Usage::ONE_NODE_READS ||
         mode == v1::Usage::MANY_NODES_READ;
}

bool IsForOnePod(const v1::Usage& usage) {
  const v1::Usage::Mode mode = usage.access().mode();
  return mode == v1::Usage::ONE_NODE_WRITES || mode == v1::Usage::ONE_NODE_READS ||
         mode == v1::Usage::ONE_POD_WRITES;
}

// A mount's source is VOLUME@HOW. Later releases must read it, since mounts outlive an upgrade.
std::string SourceFor(const v1::PublishRequest& request) {
  std::string how = absl::StrCat(request.usage().access().mode(), request.read_only() ? "r" : "w");
  for (const std::string& option : request.usage().as_files().options()) {
    absl::StrAppend(&how, ",", option);
  }
  return absl::StrCat(IdFor(request.volume()), "@", DigestOf(how).substr(0, 8));
}

bool Shows(std::string_view source, const std::string& volume) {
  return source.starts_with(IdFor(volume) + "@");
}

// A mount that fails can only say why in words, but the caller must be told by a code.
absl::Status CheckIsThere(const std::string& configuration, const std::string& path) {
  ClientOptions options;
  options.configuration = configuration;
  options.timeout = options.connect_timeout;
  const absl::StatusOr<Client> client = Client::Connect(options);
  const absl::Status status = client.ok() ? client->Stat(path).status() : client.status();
  if (!absl::StrContains(status.message(), TokenRevoked().message())) return status;
  return Error(ENOENT, "the volume has been deleted, or its token revoked");
}

void AddAmount(v1::VolumeStats& stats, v1::VolumeStats::Unit unit, uint64_t scale, uint64_t total,
               uint64_t free, uint64_t available) {
  v1::VolumeStats::Amount& amount = *stats.add_amounts();
  amount.set_unit(unit);
  amount.set_total(static_cast<int64_t>(total * scale));
  amount.set_used(static_cast<int64_t>((total - free) * scale));
  amount.set_available(static_cast<int64_t>(available * scale));
}

class NodeService final : public v1::Node::Service {
 public:
  explicit NodeService(NodeOptions options) : options_(std::move(options)) {}

 private:
  using Context = grpc::ServerContext;

  grpc::Status NodeGetCapabilities(Context* /*context*/, const v1::Nothing* /*request*/,
                                   v1::NodeAbilities* reply) override {
    using Can = v1::NodeAbilities;
    for (const Can::Kind kind : {Can::STATS, Can::CONDITION, Can::COUNTS_WRITERS}) {
      reply->add_entries()->mutable_ability()->set_kind(kind);
    }
    return grpc::Status::OK;
  }
  grpc::Status NodeGetInfo(Context* /*context*/, const v1::Nothing* /*request*/,
                           v1::NodeInfo* reply) override {
    reply->set_id(options_.name);
    return grpc::Status::OK;
  }
  grpc::Status NodePublishVolume(Context* /*context*/, const v1::PublishRequest* request,
                                 v1::Nothing* /*reply*/) override {
    return Answer("NodePublishVolume", request->volume(), Publish(*request));
  }
  grpc::Status NodeUnpublishVolume(Context* /*context*/, const v1::VolumeAtPath* request,
                                   v1::Nothing* /*reply*/) override {
    return Answer("NodeUnpublishVolume", request->volume(), Unpublish(*request));
  }
  grpc::Status NodeGetVolumeStats(Context* /*context*/, const v1::VolumeAtPath* request,
                                  v1::VolumeStats* reply) override {
    return Answer("NodeGetVolumeStats", request->volume(), Measure(*request, *reply));
  }

  absl::Status Publish(const v1::PublishRequest& request) {
    RETURN_IF_ERROR(Require(!request.volume().empty(), "volume id"));
    RETURN_IF_ERROR(Require(!request.path().empty(), "target path"));
    RETURN_IF_ERROR(CheckUsage(request.usage()));
    ASSIGN_OR_RETURN(const std::string mountpoint, MountpointFor(request.path()));
    ASSIGN_OR_RETURN(const auto turn, mountpoints_.Begin(mountpoint));
    InFlight::Turn sole_turn;
    if (IsForOnePod(request.usage())) {
      ASSIGN_OR_RETURN(sole_turn, volumes_.Begin(request.volume()));
    }

    ASSIGN_OR_RETURN(const auto mounts, ListMounts());
    if (const auto mount = mounts.find(mountpoint); mount != mounts.end()) {
      if (mount->second != SourceFor(request)) {
        return Error(EEXIST, "another volume is mounted there, or this one in another way");
      }
      // `millrace mount` takes the place of a dead one.
      if (ErrnoOf(checks_.Check(mountpoint).status()) != ENOTCONN) return absl::OkStatus();
    }
    for (const auto& [other, source] : mounts) {
      if (IsForOnePod(request.usage()) && other != mountpoint && Shows(source, request.volume())) {
        return Error(EBUSY, "the volume is for one pod, and is mounted at " + Quote(other));
      }
    }
    ASSIGN_OR_RETURN(const proto::MountOrder order, OrderFor(request, mountpoint));
    return Mount(order);
  }

  absl::StatusOr<std::string> ConfigurationFor(const v1::PublishRequest& request) const {
    std::string given = ValueIn(request.secrets(), kConfigurationSecret);
    if (!given.empty()) return given;
    const std::string sealed = ValueIn(request.attributes(), kSealedTokenAttribute);
    if (sealed.empty()) {
      return Error(ENOENT, absl::StrCat("the driver has not made this volume, so it needs a "
                                        "nodePublishSecretRef with ",
                                        kConfigurationSecret));
    }
    ASSIGN_OR_RETURN(const NodeKey key, NodeKey::Load(options_.key_file));
    ASSIGN_OR_RETURN(const ClusterConfig cluster, key.Unseal(request.volume(), sealed));
    return cluster.ToString();
  }

  absl::StatusOr<proto::MountOrder> OrderFor(const v1::PublishRequest& request,
                                             const std::string& mountpoint) const {
    proto::MountOrder order;
    order.set_mountpoint(mountpoint);
    ASSIGN_OR_RETURN(*order.mutable_configuration(), ConfigurationFor(request));
    const std::string path = ValueIn(request.attributes(), kPathAttribute);
    if (!path.starts_with('/')) {
      return Error(EINVAL, "the volume needs the attribute `path`, as in /imagenet");
    }
    RETURN_IF_ERROR(CheckIsThere(order.configuration(), path));
    order.add_flags("--subdir=" + path);
    if (IsReadOnly(request)) order.add_flags("--read-only");
    for (const std::string& option : request.usage().as_files().options()) {
      if (!option.empty()) order.add_flags("-o" + option);
    }
    order.add_flags("-ofsname=" + SourceFor(request));  // The last one counts.
    return order;
  }

  absl::Status Mount(const proto::MountOrder& order) const {
    const std::string& mountpoint = order.mountpoint();
    if (mkdir(mountpoint.c_str(), S_IRWXU) != 0 && errno != EEXIST) {
      return SystemError("cannot make " + Quote(mountpoint));
    }
    grpc::ClientContext context;
    context.set_deadline(absl::ToChronoTime(absl::Now() + kMountPatience));
    proto::Error reply;
    const grpc::Status outcome =
        proto::Mounter::Stub(ChannelTo(options_.mounter)).Mount(&context, order, &reply);
    const absl::Status status =
        outcome.ok()
            ? FromProto(reply)
            : Error(EHOSTUNREACH, "the node's mounter does not answer: " + outcome.error_message());
    if (status.ok()) spdlog::info("mounted {}", Quote(mountpoint));
    // No container may take the bare directory for the volume, and fill the node's drive.
    if (!status.ok() && ErrnoOf(status) != EALREADY) rmdir(mountpoint.c_str());
    return status;
  }

  absl::Status Unpublish(const v1::VolumeAtPath& request) {
    RETURN_IF_ERROR(Require(!request.volume().empty(), "volume id"));
    RETURN_IF_ERROR(Require(!request.path().empty(), "target path"));
    const absl::StatusOr<std::string> resolved = MountpointFor(request.path());
    if (ErrnoOf(resolved.status()) == ENOENT) return absl::OkStatus();
    ASSIGN_OR_RETURN(const std::string mountpoint, resolved);
    ASSIGN_OR_RETURN(const auto turn, mountpoints_.Begin(mountpoint));
    ASSIGN_OR_RETURN(const auto mounts, ListMounts());
    if (const auto mount = mounts.find(mountpoint); mount != mounts.end()) {
      if (!Shows(mount->second, request.volume())) return absl::OkStatus();
      // This waits for nothing. The mount's process ends when its last user has gone.
      if (umount2(mountpoint.c_str(), MNT_DETACH | UMOUNT_NOFOLLOW) != 0) {
        return SystemError("cannot unmount " + Quote(mountpoint));
      }
      checks_.Forget(mountpoint);
      spdlog::info("unmounted {}", Quote(mountpoint));
    }
    if (rmdir(mountpoint.c_str()) == 0 || errno == ENOENT) return absl::OkStatus();
    return SystemError("cannot remove " + Quote(mountpoint));
  }

  absl::Status Measure(const v1::VolumeAtPath& request, v1::VolumeStats& stats) {
    RETURN_IF_ERROR(Require(!request.volume().empty(), "volume id"));
    RETURN_IF_ERROR(Require(!request.path().empty(), "volume path"));
    ASSIGN_OR_RETURN(const auto mounts, ListMounts());
    const auto mount = mounts.find(MountpointFor(request.path()).value_or(""));
    if (mount == mounts.end() || !Shows(mount->second, request.volume())) {
      return Error(ENOENT, "the volume is not mounted at " + Quote(request.path()));
    }
    const absl::StatusOr<struct statvfs> space = checks_.Check(mount->first);
    stats.mutable_condition()->set_is_bad(!space.ok());
    stats.mutable_condition()->set_description(space.ok() ? "the mount serves"
                                                          : space.status().message());
    if (!space.ok()) {
      // Most kubelets drop the condition.
      spdlog::warn("{}: {}", Quote(mount->first), space.status().message());
      return absl::OkStatus();
    }
    AddAmount(stats, v1::VolumeStats::BYTES, space->f_frsize, space->f_blocks, space->f_bfree,
              space->f_bavail);
    AddAmount(stats, v1::VolumeStats::FILES, 1, space->f_files, space->f_ffree, space->f_ffree);
    return absl::OkStatus();
  }

  const NodeOptions options_;
  InFlight mountpoints_;
  InFlight volumes_;
  MountChecks checks_;
};

}  // namespace

absl::Status ServeNode(const std::filesystem::path& socket, const NodeOptions& options) {
  RETURN_IF_ERROR(NodeKey::Load(options.key_file).status());
  NodeService service(options);
  return ServeOn(socket, service);
}

}  // namespace millrace::csi
