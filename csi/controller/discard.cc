// A restore replaces all that a directory holds in one step. So the tree moves into the trash,
// which is then restored to when it was empty.
#include "csi/controller/discard.h"

#include <sys/stat.h>

#include <vector>

#include "absl/strings/str_cat.h"
#include "common/error.h"
#include "common/limits.h"

namespace millrace::csi {
namespace {

constexpr std::string_view kEmptySnapshot = "empty";

absl::Status DeleteSnapshotsUnder(const Client& client, const std::string& trash) {
  for (std::vector<std::string> pending = {trash}; !pending.empty();) {
    const std::string parent = std::move(pending.back());
    pending.pop_back();
    std::vector<DirectoryEntry> directories;
    RETURN_IF_ERROR(client.List(parent, [&](const DirectoryEntry& entry) {
      if (S_ISDIR(entry.info.mode)) directories.push_back(entry);
      return true;
    }));
    for (const DirectoryEntry& directory : directories) {
      std::string path = absl::StrCat(parent, "/", directory.name);
      // A tree can be deeper than a path can be long.
      if (path.size() > kMaxPathLength / 2) {
        const std::string shorter = absl::StrCat(trash, "/", directory.info.inode);
        RETURN_IF_ERROR(client.Rename(path, shorter));
        path = shorter;
      }
      ASSIGN_OR_RETURN(const auto snapshots, client.ListSnapshots(path));
      for (const SnapshotInfo& snapshot : snapshots) {
        RETURN_IF_ERROR(client.DeleteSnapshot(path, snapshot.name));
      }
      pending.push_back(std::move(path));
    }
  }
  return absl::OkStatus();
}

absl::Status EmptyTrash(const Client& client, const std::string& trash) {
  const absl::Status restored = client.RestoreSnapshot(trash, kEmptySnapshot);
  if (ErrnoOf(restored) != ENOTEMPTY) return restored;
  RETURN_IF_ERROR(DeleteSnapshotsUnder(client, trash));
  return client.RestoreSnapshot(trash, kEmptySnapshot);
}

}  // namespace

absl::Status DiscardTree(const Client& client, const std::string& tree, const std::string& trash) {
  const absl::StatusOr<FileInfo> info = client.Stat(tree);
  RETURN_IF_ERROR(Ignoring(ENOENT, info.status()));
  if (info.ok()) {
    RETURN_IF_ERROR(Ignoring(EEXIST, client.MakeDirectory(trash, S_IRWXU)));
    RETURN_IF_ERROR(Ignoring(EEXIST, client.CreateSnapshot(trash, kEmptySnapshot).status()));
    RETURN_IF_ERROR(client.Rename(tree, absl::StrCat(trash, "/", info->inode)));
  }
  RETURN_IF_ERROR(Ignoring(ENOENT, EmptyTrash(client, trash)));
  RETURN_IF_ERROR(Ignoring(ENOENT, client.DeleteSnapshot(trash, kEmptySnapshot)));
  return Ignoring(ENOENT, client.RemoveDirectory(trash));
}

}  // namespace millrace::csi
