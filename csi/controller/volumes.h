// Volumes and their snapshots, as they lie in the cluster. The controller has no other state.
//
//   ROOT/volumes/ID/                  the volume's *home*, which no pod can reach
//   ROOT/volumes/ID/data/             what pods see. Its quota is the volume's size
//   ROOT/volumes/ID/volume.toml       its record: what it was asked to be
//   ROOT/volumes/ID/.snapshots/SNAP/  a snapshot. It is the home's, and so outlives the data
//   ROOT/snapshots/SNAP               a symbolic link to that, by which it is found
//
// A volume exists while its record does, which is written last and removed first. A snapshot exists
// while its link leads somewhere. So a call may be cut off anywhere: the next one clears up.
#pragma once

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "common/cluster_config.h"
#include "csi/controller/parameters.h"
#include "millrace/client.h"

namespace millrace::csi {

struct Volume {
  std::string id;
  std::string path;
  uint64_t bytes = 0;  // 0 is no limit.
  // As it was ordered.
  std::string parameters;
  std::string source;
};

struct VolumeSnapshot {
  std::string id;
  std::string volume;
  std::string path;    // Of the data.
  uint64_t bytes = 0;  // The volume's size at the time.
  absl::Time time;
};

// One connection. The caller sees to it that only one changes a volume or its snapshots at a time.
// Changes are durable on return.
class Volumes {
 public:
  // `cluster` has the key.
  static absl::StatusOr<Volumes> Open(const ClusterConfig& cluster, std::string root);

  // These take any text, and give ENOENT if there is none.
  absl::StatusOr<Volume> Find(const std::string& id) const;
  absl::StatusOr<VolumeSnapshot> FindSnapshot(const std::string& id) const;

  // The volume must not exist. It is a copy of the directory `original`, if one is named, and then
  // ERANGE says that this does not fit.
  absl::StatusOr<Volume> Create(Volume volume, const Parameters& parameters,
                                const std::string& original) const;

  // It is the same each time, speaks for every user, and reaches only the volume's directory.
  absl::StatusOr<std::string> TokenOf(const Volume& volume) const;
  absl::Status Resize(const Volume& volume, uint64_t bytes) const;
  absl::Status Delete(const std::string& id) const;

  // The snapshot must not exist.
  absl::StatusOr<VolumeSnapshot> CreateSnapshot(const Volume& volume, const std::string& id) const;
  // The volume that the snapshot's link names, even if it leads nowhere. ENOENT if there is no
  // link.
  absl::StatusOr<std::string> VolumeOfSnapshot(const std::string& id) const;
  absl::Status DeleteSnapshot(const std::string& volume, const std::string& id) const;

 private:
  Volumes(ClusterConfig cluster, Client client, std::string root);

  std::string HomeOf(const std::string& id) const { return root_ + "/volumes/" + id; }
  std::string DataOf(const std::string& id) const { return HomeOf(id) + "/data"; }
  std::string RecordOf(const std::string& id) const { return HomeOf(id) + "/volume.toml"; }
  std::string LinkOf(const std::string& snapshot) const { return root_ + "/snapshots/" + snapshot; }

  absl::Status MakeDirectories(const std::string& path) const;
  absl::Status Build(const Volume& volume, const Parameters& parameters,
                     const std::string& original) const;
  absl::Status RemoveHomeIfEmpty(const std::string& id) const;
  absl::Status Sync() const;

  ClusterConfig cluster_;
  Client client_;
  std::string root_;
};

}  // namespace millrace::csi
