#include "client/mount_origin.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/xattr.h>

#include <filesystem>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "client/cache/protocol.h"
#include "common/error.h"
#include "common/limits.h"
#include "common/text.h"

namespace millrace::client {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kCacheRemark = "\n# cache: ";

absl::StatusOr<std::string> ReadXattr(const fs::path& path, std::string_view name) {
  std::string value(kMaxXattrValue, '\0');
  const ssize_t size =
      getxattr(path.c_str(), std::string(name).c_str(), value.data(), value.size());
  if (size < 0) return SystemError(Quote(path.native()));
  value.resize(size);
  return value;
}

// The highest directory of the same mount, so that all paths under it can share one client.
fs::path TopOf(fs::path directory) {
  struct statx below{};
  struct statx above{};
  const auto look = [](const fs::path& path, struct statx& info) {
    return statx(AT_FDCWD, path.c_str(), AT_STATX_DONT_SYNC, 0, &info) == 0;
  };
  while (directory.has_relative_path() && look(directory, below) &&
         look(directory.parent_path(), above) && above.stx_dev_major == below.stx_dev_major &&
         above.stx_dev_minor == below.stx_dev_minor) {
    directory = directory.parent_path();
  }
  return directory;
}

}  // namespace

std::string MountOrigin::Configuration() const {
  if (cache.empty()) return config.ToString();
  return absl::StrCat(config.ToString(), kCacheRemark, absl::CEscape(cache), "\n");
}

std::string CacheNamedIn(std::string_view configuration) {
  const size_t at = configuration.find(kCacheRemark);
  if (at == std::string_view::npos) return "";
  configuration.remove_prefix(at + kCacheRemark.size());
  std::string directory;
  const bool is_sound =
      absl::CUnescape(configuration.substr(0, configuration.find('\n')), &directory);
  return is_sound ? directory : "";
}

absl::StatusOr<MountOrigin> FindMountOrigin(std::string_view local_path) {
  std::error_code error;
  fs::path path = fs::absolute(local_path, error);
  if (!error) path = fs::weakly_canonical(path, error);
  if (error) return WithContext(Error(error.value()), Quote(local_path));
  fs::path directory = path;
  while (!fs::is_directory(directory, error) && directory.has_relative_path()) {
    directory = directory.parent_path();
  }

  const absl::StatusOr<std::string> config = ReadXattr(directory, kClusterXattr);
  if (ErrnoOf(config.status()) == ENODATA || ErrnoOf(config.status()) == ENOTSUP) {
    return Error(EINVAL,
                 Quote(local_path) +
                     " is not under a Millrace mount. To name a path in the cluster itself, "
                     "write millrace:///dir/file");
  }
  RETURN_IF_ERROR(config.status());
  MountOrigin origin;
  ASSIGN_OR_RETURN(origin.config, ClusterConfig::Parse(*config, "the mount's configuration"));
  ASSIGN_OR_RETURN(origin.path, ReadXattr(directory, kPathXattr));
  struct statvfs info{};
  origin.read_only = statvfs(directory.c_str(), &info) == 0 && (info.f_flag & ST_RDONLY) != 0;
  if (ReadXattr(directory, cache::kStatsXattr).ok()) origin.cache = TopOf(directory);
  if (path != directory) origin.path = origin.path / path.lexically_relative(directory);
  return origin;
}

}  // namespace millrace::client
