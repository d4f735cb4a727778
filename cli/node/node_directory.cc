#include "cli/node/node_directory.h"

#include <mntent.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <set>

#include "absl/strings/str_cat.h"
#include "cli/command.h"
#include "cli/node/service_user.h"
#include "cli/node/systemd.h"
#include "common/config/format_request.h"
#include "common/data_directory.h"
#include "common/error.h"
#include "common/text.h"

namespace millrace::cli {
namespace {

namespace fs = std::filesystem;

fs::path NearestThatExists(fs::path path) {
  for (std::error_code ignored; !fs::exists(fs::symlink_status(path, ignored));) {
    path = path.parent_path();
  }
  return path;
}

absl::StatusOr<bool> IsVacantDirectory(const fs::path& path) {
  std::error_code error;
  for (fs::directory_iterator entry(path, error), end; !error && entry != end;
       entry.increment(error)) {
    const std::string name = entry->path().filename();
    if (name != "lost+found" && !name.starts_with(kFormatRequest)) return false;
  }
  if (!error || error == std::errc::no_such_file_or_directory) return true;
  return WithContext(Error(error.value()), Quote(path.native()));
}

std::set<fs::path> MountPointsIn(const char* table) {
  std::set<fs::path> points;
  FILE* const file = setmntent(table, "re");
  if (file == nullptr) return points;
  while (const mntent* entry = getmntent(file)) {
    std::error_code ignored;
    if (entry->mnt_dir[0] == '/') points.insert(fs::weakly_canonical(entry->mnt_dir, ignored));
  }
  endmntent(file);
  return points;
}

// Otherwise the data would land on the system's own drive, and be hidden at the next boot.
absl::Status CheckDriveIsMounted(const fs::path& dir) {
  const std::set<fs::path> wanted = MountPointsIn("/etc/fstab");
  const std::set<fs::path> mounted = MountPointsIn("/proc/self/mounts");
  for (fs::path point = dir; point != "/" && !mounted.contains(point);
       point = point.parent_path()) {
    if (wanted.contains(point) || wanted.contains(point / "")) {
      return Error(ENOENT, Quote(point.native()) + " is in /etc/fstab, but is not mounted");
    }
  }
  return absl::OkStatus();
}

absl::Status CheckCanMake(const NodeRoot& root, const fs::path& path) {
  const fs::path existing = NearestThatExists(path);
  const std::string failure = "cannot write in " + Quote(existing.native());
  if (access((existing / ".").c_str(), W_OK) != 0) return SystemError(failure);
  const fs::path above = existing == path ? path.parent_path() : existing;
  if (!root.is_this_machine() || ServiceUser::CanReach(above)) return absl::OkStatus();
  return Error(EACCES, "the user millrace cannot enter " + Quote(above.native()) +
                           ": choose another place, or allow that with `chmod o+x`");
}

}  // namespace

bool LiesWithin(const fs::path& inner, const fs::path& outer) {
  return std::ranges::mismatch(outer, inner).in1 == outer.end();
}

absl::StatusOr<fs::path> NodePathOf(const NodeRoot& root, const std::string& typed) {
  fs::path path = typed;
  if (root.is_this_machine()) {
    std::error_code error;
    path = fs::weakly_canonical(fs::absolute(path, error), error);
    if (error) return WithContext(Error(error.value()), Quote(typed));
  } else if (path.is_relative()) {
    return UsageError("with --root, write " + Quote(typed) + " as the node's own absolute path");
  }
  path = (path / "").lexically_normal().parent_path();
  if (path == "/") return UsageError("a daemon needs a directory of its own, and not /");
  if (LiesWithin(path, "/dev") && !LiesWithin(path, "/dev/shm")) {
    return UsageError(Quote(typed) +
                      " is no directory on a drive: make a file system on the "
                      "device, mount it, and name the mount point");
  }
  RETURN_IF_ERROR(CheckFitForUnit(path));
  return path;
}

fs::path RealPathOf(const NodeRoot& root, const fs::path& dir) {
  std::error_code error;
  fs::path real = fs::weakly_canonical(root / dir, error);
  return error ? root / dir : real;
}

bool ShareFileSystem(const NodeRoot& root, const fs::path& one, const fs::path& other) {
  struct stat first{};
  struct stat second{};
  return root.is_this_machine() && stat(NearestThatExists(one).c_str(), &first) == 0 &&
         stat(NearestThatExists(other).c_str(), &second) == 0 && first.st_dev == second.st_dev;
}

absl::StatusOr<bool> InspectNewDirectory(const NodeRoot& root, const NodeDaemon& daemon,
                                         const std::string& cluster_id) {
  const fs::path path = root / daemon.dir;
  if (root.is_this_machine()) RETURN_IF_ERROR(CheckDriveIsMounted(path));
  RETURN_IF_ERROR(CheckCanMake(root, path));
  ASSIGN_OR_RETURN(const bool vacant, IsVacantDirectory(path));
  if (vacant) return true;
  // The daemon is the judge of the format.
  const absl::Status opened =
      DataDirectory::Open(
          {.path = path, .role = daemon.role(), .format = INT_MAX, .cluster = cluster_id})
          .status();
  if (opened.ok()) return false;
  if (ErrnoOf(opened) != ENOENT) return opened;
  return Error(ENOTEMPTY, Quote(path.native()) +
                              " is not empty, so it will not be formatted: name a new directory "
                              "inside it");
}

absl::Status CheckStillHoldsData(const NodeRoot& root, const NodeDaemon& daemon) {
  const fs::path path = root / daemon.dir;
  ASSIGN_OR_RETURN(const bool formatted, DataDirectory::IsFormatted(path));
  if (formatted || HasFormatRequest(path)) return absl::OkStatus();
  const std::string remedy =
      daemon.is_metad()
          ? "If it is lost, run `millrace meta restore`"
          : absl::StrCat("If it has been replaced, run `systemctl disable --now ", daemon.Unit(),
                         "`, delete ", (root / daemon.ConfigPath()).native(), ", and join again");
  return Error(ENOENT,
               absl::StrCat(daemon.Name(), "'s ", Quote(path.native()),
                            " has none of its data, and will not be formatted again. Is its "
                            "drive mounted? ",
                            remedy));
}

}  // namespace millrace::cli
