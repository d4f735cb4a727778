#include "cli/local/mount_table.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <fstream>
#include <map>
#include <sstream>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "common/error.h"
#include "common/text.h"
#include "common/unique_fd.h"

namespace millrace::cli {
namespace {

constexpr size_t kMountpointField = 4;

std::string Unescape(std::string_view field) {
  return absl::StrReplaceAll(field,
                             {{"\\040", " "}, {"\\011", "\t"}, {"\\012", "\n"}, {"\\134", "\\"}});
}

// Of the topmost mount at each.
std::map<std::string, std::string> TypesByMountpoint(std::string_view mountinfo) {
  std::map<std::string, std::string> types;
  for (const std::string_view line : absl::StrSplit(mountinfo, '\n')) {
    const std::vector<std::string_view> fields = absl::StrSplit(line, ' ');
    if (fields.size() <= kMountpointField) continue;
    const auto separator = std::find(fields.begin() + kMountpointField, fields.end(), "-");
    if (fields.end() - separator >= 2) types[Unescape(fields[kMountpointField])] = separator[1];
  }
  return types;
}

std::string OwnMountinfo() {
  std::ostringstream mountinfo;
  mountinfo << std::ifstream("/proc/self/mountinfo").rdbuf();
  return mountinfo.str();
}

}  // namespace

absl::StatusOr<std::filesystem::path> ResolveMountpoint(const std::filesystem::path& path) {
  const std::string name = Quote(path.native());
  // O_DIRECTORY would set off an automount, which may be the one that waits for this process.
  const UniqueFd handle(open(path.c_str(), O_PATH | O_CLOEXEC));
  if (!handle) return SystemError(name);
  if (struct statx info{};
      statx(handle.get(), "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_TYPE, &info) == 0 &&
      !S_ISDIR(info.stx_mode)) {
    return WithContext(Error(ENOTDIR), name);
  }
  std::error_code error;
  auto resolved =
      std::filesystem::read_symlink(absl::StrCat("/proc/self/fd/", handle.get()), error);
  if (error) return WithContext(Error(error.value()), name);
  return resolved;
}

std::optional<std::string> MountTypeIn(std::string_view mountinfo, std::string_view mountpoint) {
  const std::map<std::string, std::string> types = TypesByMountpoint(mountinfo);
  const auto found = types.find(std::string(mountpoint));
  return found == types.end() ? std::nullopt : std::optional(found->second);
}

std::optional<std::string> MountTypeAt(const std::filesystem::path& mountpoint) {
  return MountTypeIn(OwnMountinfo(), mountpoint.native());
}

std::vector<std::string> MountpointsOfType(std::string_view type) {
  std::vector<std::string> mountpoints;
  for (const auto& [mountpoint, its_type] : TypesByMountpoint(OwnMountinfo())) {
    if (its_type == type) mountpoints.push_back(mountpoint);
  }
  return mountpoints;
}

}  // namespace millrace::cli
