#include "common/data_directory.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cstdio>
#include <vector>

#include "absl/strings/str_cat.h"
#include "common/cluster_config.h"
#include "common/config/format_request.h"
#include "common/error.h"
#include "common/local_file.h"
#include "common/text.h"
#include "common/toml_file.h"

namespace millrace {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kIdentity = "identity.toml";
// The identity goes by this name until formatting is done.
constexpr std::string_view kUnfinished = "formatting.toml";

absl::Status StatusOf(const std::error_code& error, const fs::path& path) {
  return error ? WithContext(Error(error.value()), Quote(path.native())) : absl::OkStatus();
}

// Refuses a directory that holds anything but the remains of an unfinished format.
absl::Status MakeEmpty(const fs::path& path) {
  std::error_code error;
  const bool unfinished = fs::exists(path / kUnfinished, error);
  std::vector<fs::path> remains;
  for (fs::directory_iterator entry(path, error), end; !error && entry != end;
       entry.increment(error)) {
    const std::string name = entry->path().filename();
    if (name == "lost+found" || name == kFormatRequest || name.starts_with(kUnfinished)) continue;
    remains.push_back(entry->path());
  }
  RETURN_IF_ERROR(StatusOf(error, path));
  if (!unfinished && !remains.empty()) {
    return Error(ENOTEMPTY, Quote(path.native()) + " is not empty, so it will not be formatted");
  }
  for (const fs::path& remain : remains) {
    fs::remove_all(remain, error);
    RETURN_IF_ERROR(StatusOf(error, remain));
  }
  return absl::OkStatus();
}

absl::Status Format(const DataDirectory::Options& options) {
  const fs::path& path = options.path;
  RETURN_IF_ERROR(MakeEmpty(path));
  TomlFile identity;
  identity.Set("format", int64_t{options.format});
  identity.Set("role", options.role);
  identity.Set("cluster", options.cluster.empty() ? NewRandomId() : options.cluster);
  identity.Set("id", NewRandomId());
  RETURN_IF_ERROR(ReplaceFile(path / kUnfinished, identity.ToString()));
  RETURN_IF_ERROR(options.initialize());
  RETURN_IF_ERROR(SyncDirectory(path));
  if (std::rename((path / kUnfinished).c_str(), (path / kIdentity).c_str()) != 0) {
    return SystemError("cannot finish formatting " + Quote(path.native()));
  }
  RETURN_IF_ERROR(SyncDirectory(path));
  std::remove((path / kFormatRequest).c_str());  // Beside an identity it has no effect.
  const absl::Status synced = SyncDirectory(path / "..");
  if (ErrnoOf(synced) != EACCES) return synced;
  // The daemon's user may be allowed only to pass through the directory above.
  const UniqueFd own(open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (own && syncfs(own.get()) == 0) return absl::OkStatus();
  return SystemError("cannot sync " + Quote(path.native()));
}

absl::Status NotFormatted(const fs::path& path) {
  return Error(ENOENT, Quote(path.native()) +
                           " holds no Millrace data. Is its drive mounted? To start with an empty "
                           "directory, pass --format, or put a format-me.toml in it");
}

}  // namespace

absl::StatusOr<bool> DataDirectory::IsFormatted(const fs::path& path) {
  std::error_code error;
  const bool exists = fs::exists(path / kIdentity, error);
  RETURN_IF_ERROR(StatusOf(error, path));
  return exists;
}

absl::StatusOr<DataDirectory> DataDirectory::Open(const Options& options) {
  const std::string name = Quote(options.path.native());
  std::error_code error;
  if (options.initialize) fs::create_directories(options.path, error);
  RETURN_IF_ERROR(StatusOf(error, options.path));

  DataDirectory directory;
  directory.lock_ = UniqueFd(open(options.path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!directory.lock_) return errno == ENOENT ? NotFormatted(options.path) : SystemError(name);
  if (flock(directory.lock_.get(), LOCK_EX | LOCK_NB) != 0) {
    return errno == EWOULDBLOCK ? Error(EBUSY, name + " is in use by another daemon")
                                : SystemError("cannot lock " + name);
  }
  ASSIGN_OR_RETURN(const bool formatted, IsFormatted(options.path));
  if (!formatted) {
    RETURN_IF_ERROR(options.initialize ? Format(options) : NotFormatted(options.path));
  }

  ASSIGN_OR_RETURN(const TomlFile identity, TomlFile::Load(options.path / kIdentity));
  ASSIGN_OR_RETURN(const int64_t format, identity.Get<int64_t>("format"));
  if (format > options.format) {
    return Error(ENOTSUP, absl::StrCat(name, " has format ", format, ", which is newer than this ",
                                       "program's ", options.format, ": upgrade Millrace"));
  }
  ASSIGN_OR_RETURN(const std::string role, identity.Get<std::string>("role"));
  if (role != options.role) {
    return Error(EINVAL, absl::StrCat(name, " belongs to a ", Quote(role), " daemon, not to a ",
                                      Quote(options.role), " one"));
  }
  ASSIGN_OR_RETURN(directory.id_, identity.Get<std::string>("id"));
  ASSIGN_OR_RETURN(directory.cluster_, identity.Get<std::string>("cluster"));
  if (!options.cluster.empty() && directory.cluster_ != options.cluster) {
    return Error(EINVAL,
                 absl::StrCat(name, " belongs to another cluster, ", Quote(directory.cluster_),
                              ", not to ", Quote(options.cluster)));
  }
  return directory;
}

}  // namespace millrace
