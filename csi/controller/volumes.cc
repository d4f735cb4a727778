#include "csi/controller/volumes.h"

#include <sys/stat.h>

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "client/admin/tokens.h"
#include "common/error.h"
#include "common/text.h"
#include "common/toml_file.h"
#include "common/trust/token.h"
#include "csi/controller/discard.h"
#include "csi/ids.h"

namespace millrace::csi {
namespace {

// A pod's SDK acts as the pod's user, who must be able to pass through to the data.
constexpr uint32_t kPassThrough = 0711;
constexpr uint32_t kOpenToAll = 0777;
constexpr absl::Duration kClusterPatience = absl::Minutes(1);

absl::Status NoSuch(std::string_view kind, const std::string& id) {
  return Error(ENOENT, absl::StrCat("there is no ", kind, " ", Quote(id)));
}

}  // namespace

Volumes::Volumes(ClusterConfig cluster, Client client, std::string root)
    : cluster_(std::move(cluster)), client_(std::move(client)), root_(std::move(root)) {}

absl::StatusOr<Volumes> Volumes::Open(const ClusterConfig& cluster, std::string root) {
  // It must read every user's files and keep their owners, whichever user the process has.
  proto::Claims as_root;
  as_root.mutable_user()->set_uid(0);
  ASSIGN_OR_RETURN(std::string token, NarrowToken(cluster.TokenToShow(), as_root));
  ClientOptions options;
  options.configuration = cluster.WithToken(std::move(token)).ToString();
  options.timeout = kClusterPatience;
  umask(0);  // The client would apply it to the modes above.
  ASSIGN_OR_RETURN(Client client, Client::Connect(options));
  return Volumes(cluster, std::move(client), std::move(root));
}

absl::StatusOr<Volume> Volumes::Find(const std::string& id) const {
  if (!IsId(id)) return NoSuch("volume", id);
  const absl::StatusOr<std::string> text = client_.ReadMany({{{.path = RecordOf(id)}}}).front();
  if (!text.ok()) return ErrnoOf(text.status()) == ENOENT ? NoSuch("volume", id) : text.status();
  ASSIGN_OR_RETURN(const TomlFile record, TomlFile::Parse(*text, Quote(RecordOf(id))));
  Volume volume{.id = id, .path = DataOf(id)};
  ASSIGN_OR_RETURN(volume.parameters, record.Get<std::string>("parameters"));
  ASSIGN_OR_RETURN(volume.source, record.Get<std::string>("source"));
  ASSIGN_OR_RETURN(const Quota quota, client_.GetQuota(volume.path));
  volume.bytes = quota.limit_bytes.value_or(0);
  return volume;
}

absl::StatusOr<Volume> Volumes::Create(Volume volume, const Parameters& parameters,
                                       const std::string& original) const {
  volume.path = DataOf(volume.id);
  RETURN_IF_ERROR(Delete(volume.id));
  if (const absl::Status built = Build(volume, parameters, original); !built.ok()) {
    Delete(volume.id).IgnoreError();  // The caller has no id to delete it by.
    return built;
  }
  return volume;
}

absl::Status Volumes::Build(const Volume& volume, const Parameters& parameters,
                            const std::string& original) const {
  RETURN_IF_ERROR(MakeDirectories(HomeOf(volume.id)));
  RETURN_IF_ERROR(original.empty() ? client_.MakeDirectory(volume.path, kOpenToAll)
                                   : client_.Clone(original, volume.path));
  ASSIGN_OR_RETURN(const FileInfo info, client_.Stat(volume.path));
  if (const Layout layout = parameters.ApplyTo(info.layout); layout != info.layout) {
    RETURN_IF_ERROR(client_.SetLayout(volume.path, layout));
  }
  ASSIGN_OR_RETURN(const Quota quota, client_.SetQuota(volume.path, {.bytes = volume.bytes,
                                                                     .files = parameters.files}));
  if (quota.used_bytes > quota.limit_bytes.value_or(UINT64_MAX)) {
    return Error(ERANGE, "the source holds " + FormatSize(quota.used_bytes) + ": ask for more");
  }
  RETURN_IF_ERROR(TokenOf(volume).status());

  TomlFile record;
  record.Set("parameters", volume.parameters);
  record.Set("source", volume.source);
  ASSIGN_OR_RETURN(File file, client_.OpenAtomic(RecordOf(volume.id), /*exclusive=*/true, 0600));
  RETURN_IF_ERROR(file.Write(0, record.ToString()));
  return file.Close();
}

absl::StatusOr<std::string> Volumes::TokenOf(const Volume& volume) const {
  ASSIGN_OR_RETURN(const ClusterKey key, cluster_.Key());
  ASSIGN_OR_RETURN(const FileInfo info, client_.Stat(volume.path));
  // No inode number is used twice, so a later volume of the same name has another serial.
  uint64_t serial = 0;
  const std::string digest = key.SecretFor(absl::StrCat("the serial of volume ", info.inode));
  std::memcpy(&serial, digest.data(), sizeof serial);
  proto::TokenRecord record;
  record.set_name(HomeOf(volume.id));
  record.set_path(volume.path);
  record.mutable_claims()->set_serial(serial);
  record.mutable_claims()->set_root(info.inode);
  return admin::IssueToken(cluster_, std::move(record));
}

absl::Status Volumes::Resize(const Volume& volume, uint64_t bytes) const {
  return client_.SetQuota(volume.path, {.bytes = bytes}).status();
}

absl::Status Volumes::Delete(const std::string& id) const {
  if (!IsId(id)) return absl::OkStatus();
  const std::string home = HomeOf(id);
  if (const auto info = client_.Stat(home); !info.ok()) return Ignoring(ENOENT, info.status());
  RETURN_IF_ERROR(Ignoring(ENOENT, client_.Unlink(RecordOf(id))));
  RETURN_IF_ERROR(Ignoring(ENOENT, admin::RevokeToken(cluster_, home)));
  RETURN_IF_ERROR(DiscardTree(client_, DataOf(id), home + "/trash"));
  RETURN_IF_ERROR(RemoveHomeIfEmpty(id));
  return Sync();
}

absl::StatusOr<std::string> Volumes::VolumeOfSnapshot(const std::string& id) const {
  if (!IsId(id)) return NoSuch("snapshot", id);
  const absl::StatusOr<std::string> link = client_.ReadSymlink(LinkOf(id));
  if (!link.ok()) return ErrnoOf(link.status()) == ENOENT ? NoSuch("snapshot", id) : link.status();
  return std::filesystem::path(*link).parent_path().parent_path().filename().native();
}

absl::StatusOr<VolumeSnapshot> Volumes::FindSnapshot(const std::string& id) const {
  ASSIGN_OR_RETURN(const std::string volume, VolumeOfSnapshot(id));
  ASSIGN_OR_RETURN(const auto snapshots, client_.ListSnapshots(HomeOf(volume)));
  const auto found = std::ranges::find(snapshots, id, &SnapshotInfo::name);
  if (found == snapshots.end()) return NoSuch("snapshot", id);
  VolumeSnapshot snapshot{.id = id,
                          .volume = volume,
                          .path = absl::StrCat(HomeOf(volume), "/.snapshots/", id, "/data"),
                          .time = found->time};
  if (!absl::SimpleAtoi(found->message, &snapshot.bytes)) snapshot.bytes = 0;
  return snapshot;
}

absl::StatusOr<VolumeSnapshot> Volumes::CreateSnapshot(const Volume& volume,
                                                       const std::string& id) const {
  RETURN_IF_ERROR(MakeDirectories(root_ + "/snapshots"));
  RETURN_IF_ERROR(Ignoring(ENOENT, client_.Unlink(LinkOf(id))));
  RETURN_IF_ERROR(
      client_.MakeSymlink(absl::StrCat("../volumes/", volume.id, "/.snapshots/", id), LinkOf(id)));
  // A snapshot keeps no quota, so its message has the size.
  RETURN_IF_ERROR(
      client_.CreateSnapshot(HomeOf(volume.id), id, absl::StrCat(volume.bytes)).status());
  return FindSnapshot(id);
}

absl::Status Volumes::DeleteSnapshot(const std::string& volume, const std::string& id) const {
  RETURN_IF_ERROR(Ignoring(ENOENT, client_.DeleteSnapshot(HomeOf(volume), id)));
  RETURN_IF_ERROR(RemoveHomeIfEmpty(volume));
  RETURN_IF_ERROR(client_.Unlink(LinkOf(id)));
  return Sync();
}

absl::Status Volumes::MakeDirectories(const std::string& path) const {
  std::filesystem::path reached = "/";
  for (const std::filesystem::path& name : std::filesystem::path(path).relative_path()) {
    reached /= name;
    RETURN_IF_ERROR(Ignoring(EEXIST, client_.MakeDirectory(reached.native(), kPassThrough)));
  }
  return absl::OkStatus();
}

// A directory that has snapshots does not count as empty.
absl::Status Volumes::RemoveHomeIfEmpty(const std::string& id) const {
  return Ignoring(ENOENT, Ignoring(ENOTEMPTY, client_.RemoveDirectory(HomeOf(id))));
}

// Setting a quota is durable, with all that came before it. This one changes no limit.
absl::Status Volumes::Sync() const { return client_.SetQuota(root_ + "/volumes", {}).status(); }

}  // namespace millrace::csi
