#include "cli/local/mount_table.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <fstream>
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
  std::optional<std::string> type;
  for (const std::string_view line : absl::StrSplit(mountinfo, '\n')) {
    const std::vector<std::string_view> fields = absl::StrSplit(line, ' ');
    if (fields.size() <= kMountpointField || Unescape(fields[kMountpointField]) != mountpoint) {
      continue;
    }
    const auto separator = std::find(fields.begin() + kMountpointField, fields.end(), "-");
    if (fields.end() - separator >= 2) type = *std::next(separator);
  }
  return type;
}

std::optional<std::string> MountTypeAt(const std::filesystem::path& mountpoint) {
  std::ostringstream mountinfo;
  mountinfo << std::ifstream("/proc/self/mountinfo").rdbuf();
  return MountTypeIn(mountinfo.view(), mountpoint.native());
}

}  // namespace millrace::cli
