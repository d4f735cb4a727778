#include "csi/controller/controller.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "common/error.h"
#include "common/text.h"
#include "csi/calls.h"
#include "csi/controller/discard.h"
#include "csi/controller/volumes.h"
#include "csi/ids.h"
#include "csi/in_flight.h"
#include "csi/node_key.h"
#include "csi/socket.h"
#include "proto/csi.grpc.pb.h"

namespace millrace::csi {
namespace {

using TextMap = google::protobuf::Map<std::string, std::string>;

absl::StatusOr<Parameters> ParametersIn(const TextMap& map) {
  return Parameters::Parse({map.begin(), map.end()});
}

// To the controller, an unsupported usage is a wrong argument too.
absl::Status CheckOrderedUsage(const v1::Usage& usage) {
  const absl::Status status = CheckUsage(usage);
  return status.ok() ? status : Error(EINVAL, status.message());
}

absl::Status CheckRange(const v1::SizeRange& size) {
  if (size.least() < 0 || size.most() < 0) return Error(EINVAL, "a size cannot be negative");
  if (size.most() != 0 && size.most() < size.least()) {
    return Error(ERANGE, "the limit on the size is less than what is required");
  }
  return absl::OkStatus();
}

// A volume without a quota is as large as can be.
bool Fits(uint64_t bytes, const v1::SizeRange& size) {
  if (bytes == 0) return size.most() == 0;
  return std::cmp_greater_equal(bytes, size.least()) &&
         (size.most() == 0 || std::cmp_less_equal(bytes, size.most()));
}

uint64_t BytesFor(const v1::SizeRange& size) {
  return size.least() != 0 ? size.least() : size.most();
}

std::string Describe(const v1::Source& source) {
  if (source.has_snapshot()) return "snapshot " + source.snapshot().id();
  return source.has_volume() ? "volume " + source.volume().id() : "";
}

// What a new volume is a copy of.
struct Original {
  std::string path;  // Empty for nothing.
  uint64_t bytes = 0;
};

absl::StatusOr<Original> FindOriginal(const Volumes& volumes, const v1::Source& source) {
  if (source.has_snapshot()) {
    ASSIGN_OR_RETURN(const VolumeSnapshot snapshot, volumes.FindSnapshot(source.snapshot().id()));
    return Original{.path = snapshot.path, .bytes = snapshot.bytes};
  }
  if (!source.has_volume()) return Original();
  ASSIGN_OR_RETURN(const Volume volume, volumes.Find(source.volume().id()));
  return Original{.path = volume.path, .bytes = volume.bytes};
}

absl::Status CheckOrder(const v1::CreateVolumeRequest& request) {
  RETURN_IF_ERROR(Require(!request.name().empty(), "name"));
  RETURN_IF_ERROR(Require(!request.usages().empty(), "volume capabilities"));
  for (const v1::Usage& usage : request.usages()) RETURN_IF_ERROR(CheckOrderedUsage(usage));
  if (request.has_source() && Describe(request.source()).empty()) {
    return Error(EINVAL, "the source is neither a snapshot nor a volume");
  }
  if (!request.mutable_parameters().empty()) {
    return Error(EINVAL, "a volume has no mutable parameters");
  }
  return CheckRange(request.size());
}

absl::StatusOr<Volume> FindOrCreate(const Volumes& volumes, const v1::CreateVolumeRequest& request,
                                    const Parameters& parameters) {
  Volume wanted{.id = IdFor(request.name()),
                .bytes = BytesFor(request.size()),
                .parameters = parameters.text,
                .source = Describe(request.source())};
  absl::StatusOr<Volume> found = volumes.Find(wanted.id);
  if (found.ok() && (!Fits(found->bytes, request.size()) || found->source != wanted.source ||
                     found->parameters != wanted.parameters)) {
    return Error(EEXIST, "a volume of that name has another size, source or parameters");
  }
  if (ErrnoOf(found.status()) != ENOENT) return found;

  ASSIGN_OR_RETURN(const Original original, FindOriginal(volumes, request.source()));
  wanted.bytes = std::max(wanted.bytes, original.bytes);
  if (!Fits(wanted.bytes, request.size())) {
    return Error(ERANGE,
                 "a copy cannot be smaller than its source's " + FormatSize(original.bytes));
  }
  ASSIGN_OR_RETURN(Volume volume, volumes.Create(std::move(wanted), parameters, original.path));
  spdlog::info("made the volume {}", volume.id);
  return volume;
}

class ControllerService final : public v1::Controller::Service {
 public:
  ControllerService(ClusterConfig cluster, NodeKey node_key, std::string root)
      : cluster_(std::move(cluster)), node_key_(std::move(node_key)), root_(std::move(root)) {}

 private:
  using Context = grpc::ServerContext;

  grpc::Status ControllerGetCapabilities(Context* /*context*/, const v1::Nothing* /*request*/,
                                         v1::ControllerAbilities* reply) override {
    using Can = v1::ControllerAbilities;
    for (const Can::Kind kind :
         {Can::VOLUMES, Can::SNAPSHOTS, Can::CLONES, Can::EXPANSION, Can::COUNTS_WRITERS}) {
      reply->add_entries()->mutable_ability()->set_kind(kind);
    }
    return grpc::Status::OK;
  }
  grpc::Status CreateVolume(Context* /*context*/, const v1::CreateVolumeRequest* request,
                            v1::CreateVolumeReply* reply) override {
    return Answer("CreateVolume", request->name(), Create(*request, *reply->mutable_volume()));
  }
  grpc::Status DeleteVolume(Context* /*context*/, const v1::DeleteRequest* request,
                            v1::Nothing* /*reply*/) override {
    return Answer("DeleteVolume", request->id(), Delete(request->id()));
  }
  grpc::Status ValidateVolumeCapabilities(Context* /*context*/, const v1::ValidateRequest* request,
                                          v1::ValidateReply* reply) override {
    return Answer("ValidateVolumeCapabilities", request->volume(), Validate(*request, *reply));
  }
  grpc::Status ControllerExpandVolume(Context* /*context*/, const v1::ExpandRequest* request,
                                      v1::ExpandReply* reply) override {
    return Answer("ControllerExpandVolume", request->volume(), Expand(*request, *reply));
  }
  grpc::Status CreateSnapshot(Context* /*context*/, const v1::CreateSnapshotRequest* request,
                              v1::CreateSnapshotReply* reply) override {
    return Answer("CreateSnapshot", request->name(), Take(*request, *reply->mutable_snapshot()));
  }
  grpc::Status DeleteSnapshot(Context* /*context*/, const v1::DeleteRequest* request,
                              v1::Nothing* /*reply*/) override {
    return Answer("DeleteSnapshot", request->id(), Drop(request->id()));
  }

  absl::Status Create(const v1::CreateVolumeRequest& request, v1::CreateVolumeReply::Volume& made) {
    RETURN_IF_ERROR(CheckOrder(request));
    ASSIGN_OR_RETURN(const Parameters parameters, ParametersIn(request.parameters()));
    ASSIGN_OR_RETURN(const auto turn, volumes_.Begin(IdFor(request.name())));
    ASSIGN_OR_RETURN(const Volumes volumes, Volumes::Open(cluster_, root_));
    ASSIGN_OR_RETURN(const Volume volume, FindOrCreate(volumes, request, parameters));
    made.set_id(volume.id);
    made.set_bytes(static_cast<int64_t>(volume.bytes));
    if (request.has_source()) *made.mutable_source() = request.source();
    TextMap& attributes = *made.mutable_attributes();
    attributes[kPathAttribute] = volume.path;
    ASSIGN_OR_RETURN(const std::string token, volumes.TokenOf(volume));
    ASSIGN_OR_RETURN(attributes[kSealedTokenAttribute], node_key_.Seal(volume.id, token));
    return absl::OkStatus();
  }

  absl::Status Delete(const std::string& id) {
    RETURN_IF_ERROR(Require(!id.empty(), "volume id"));
    ASSIGN_OR_RETURN(const auto turn, volumes_.Begin(id));
    ASSIGN_OR_RETURN(const Volumes volumes, Volumes::Open(cluster_, root_));
    RETURN_IF_ERROR(volumes.Delete(id));
    spdlog::info("the volume {} is gone", Quote(id));
    return absl::OkStatus();
  }

  absl::Status Validate(const v1::ValidateRequest& request, v1::ValidateReply& reply) {
    RETURN_IF_ERROR(Require(!request.volume().empty(), "volume id"));
    RETURN_IF_ERROR(Require(!request.usages().empty(), "volume capabilities"));
    ASSIGN_OR_RETURN(const Parameters parameters, ParametersIn(request.parameters()));
    ASSIGN_OR_RETURN(const Volumes volumes, Volumes::Open(cluster_, root_));
    ASSIGN_OR_RETURN(const Volume volume, volumes.Find(request.volume()));
    for (const v1::Usage& usage : request.usages()) {
      const absl::Status checked = CheckUsage(usage);
      RETURN_IF_ERROR(Ignoring(ENOTSUP, checked));
      if (!checked.ok()) reply.set_objection(checked.message());
    }
    if (!parameters.text.empty() && parameters.text != volume.parameters) {
      reply.set_objection("the volume has other parameters");
    }
    if (!reply.objection().empty()) return absl::OkStatus();
    v1::ValidateReply::Confirmed& confirmed = *reply.mutable_confirmed();
    *confirmed.mutable_attributes() = request.attributes();
    *confirmed.mutable_usages() = request.usages();
    *confirmed.mutable_parameters() = request.parameters();
    confirmed.DiscardUnknownFields();  // By their absence the caller sees what was not checked.
    return absl::OkStatus();
  }

  absl::Status Expand(const v1::ExpandRequest& request, v1::ExpandReply& reply) {
    RETURN_IF_ERROR(Require(!request.volume().empty(), "volume id"));
    RETURN_IF_ERROR(CheckRange(request.size()));
    const uint64_t wanted = BytesFor(request.size());
    RETURN_IF_ERROR(Require(wanted != 0, "capacity range"));
    if (request.has_usage()) RETURN_IF_ERROR(CheckOrderedUsage(request.usage()));
    ASSIGN_OR_RETURN(const auto turn, volumes_.Begin(request.volume()));
    ASSIGN_OR_RETURN(const Volumes volumes, Volumes::Open(cluster_, root_));
    ASSIGN_OR_RETURN(const Volume volume, volumes.Find(request.volume()));
    const uint64_t bytes = std::max(volume.bytes, wanted);
    if (!Fits(bytes, request.size())) return Error(ERANGE, "a volume cannot shrink");
    reply.set_bytes(static_cast<int64_t>(bytes));
    return volumes.Resize(volume, bytes);
  }

  absl::Status Take(const v1::CreateSnapshotRequest& request,
                    v1::CreateSnapshotReply::Snapshot& made) {
    RETURN_IF_ERROR(Require(!request.name().empty(), "name"));
    RETURN_IF_ERROR(Require(!request.volume().empty(), "source volume id"));
    for (const auto& [key, value] : request.parameters()) {
      if (!IsFromKubernetes(key)) return Error(EINVAL, "a snapshot has no parameter " + Quote(key));
    }
    const std::string id = IdFor(request.name());
    ASSIGN_OR_RETURN(const auto turn, snapshots_.Begin(id));
    ASSIGN_OR_RETURN(const Volumes volumes, Volumes::Open(cluster_, root_));
    absl::StatusOr<VolumeSnapshot> snapshot = volumes.FindSnapshot(id);
    if (ErrnoOf(snapshot.status()) == ENOENT) {
      ASSIGN_OR_RETURN(const auto volumes_turn, volumes_.Begin(request.volume()));
      ASSIGN_OR_RETURN(const Volume volume, volumes.Find(request.volume()));
      snapshot = volumes.CreateSnapshot(volume, id);
      if (snapshot.ok()) spdlog::info("made the snapshot {} of {}", id, volume.id);
    }
    RETURN_IF_ERROR(snapshot.status());
    if (snapshot->volume != request.volume()) {
      return Error(EEXIST, "another volume has a snapshot of that name");
    }
    made.set_id(id);
    made.set_volume(snapshot->volume);
    made.set_bytes(static_cast<int64_t>(snapshot->bytes));
    made.set_ready(true);
    const timespec time = absl::ToTimespec(snapshot->time);
    made.mutable_time()->set_seconds(time.tv_sec);
    made.mutable_time()->set_nanos(static_cast<int32_t>(time.tv_nsec));
    return absl::OkStatus();
  }

  absl::Status Drop(const std::string& id) {
    RETURN_IF_ERROR(Require(!id.empty(), "snapshot id"));
    ASSIGN_OR_RETURN(const auto turn, snapshots_.Begin(id));
    ASSIGN_OR_RETURN(const Volumes volumes, Volumes::Open(cluster_, root_));
    const absl::StatusOr<std::string> volume = volumes.VolumeOfSnapshot(id);
    if (!volume.ok()) return Ignoring(ENOENT, volume.status());
    ASSIGN_OR_RETURN(const auto volumes_turn, volumes_.Begin(*volume));
    RETURN_IF_ERROR(volumes.DeleteSnapshot(*volume, id));
    spdlog::info("the snapshot {} is gone", id);
    return absl::OkStatus();
  }

  const ClusterConfig cluster_;
  const NodeKey node_key_;
  const std::string root_;
  InFlight volumes_;
  InFlight snapshots_;
};

}  // namespace

absl::Status ServeController(const std::filesystem::path& socket, const ClusterConfig& cluster,
                             const std::string& root) {
  ASSIGN_OR_RETURN(NodeKey node_key, NodeKey::DeriveFrom(cluster));
  ControllerService service(cluster, std::move(node_key), root);
  return ServeOn(socket, service);
}

}  // namespace millrace::csi
