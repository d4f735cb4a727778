#include "cli/node/node_daemon.h"

#include <sys/stat.h>

#include <algorithm>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "common/error.h"
#include "common/local_file.h"
#include "common/text.h"
#include "common/toml_file.h"

namespace millrace::cli {
namespace {

namespace fs = std::filesystem;

std::optional<NodeDaemon> DaemonOfFile(const fs::path& file) {
  const std::string stem = file.stem();
  NodeDaemon daemon;
  if (uint32_t number = 0; absl::SimpleAtoi(absl::StripPrefix(stem, "stored-"), &number)) {
    daemon.number = number;
  }
  if (daemon.ConfigPath().filename() != file.filename()) return std::nullopt;
  return daemon;
}

// Beside the daemon's own address, a thousand ports up.
std::string MetricsFor(const HostPort& listen) {
  const int port = listen.port + 1000;
  return HostPort{listen.host, static_cast<uint16_t>(port <= UINT16_MAX ? port : 0)}.ToString();
}

absl::Status ReadSettings(const NodeRoot& root, NodeDaemon& daemon) {
  ASSIGN_OR_RETURN(const TomlFile file, TomlFile::Load(root / daemon.ConfigPath()));
  ASSIGN_OR_RETURN(const std::string dir, file.Get<std::string>("dir"));
  daemon.dir = (fs::path(kNodeConfigDirectory) / dir / "").lexically_normal().parent_path();
  ASSIGN_OR_RETURN(const std::string listen, file.Get<std::string>("listen"));
  const absl::StatusOr<HostPort> address = HostPort::Parse(listen);
  if (!address.ok()) {
    return file.Invalid("listen", absl::StrCat("is wrong: ", address.status().message()));
  }
  daemon.listen = *address;
  return absl::OkStatus();
}

}  // namespace

std::string NodeDaemon::Name() const {
  return is_metad() ? "metad" : absl::StrCat("stored-", *number);
}

std::string NodeDaemon::Unit() const {
  return is_metad() ? "millrace-metad.service"
                    : absl::StrCat("millrace-stored@", *number, ".service");
}

fs::path NodeDaemon::ConfigPath() const {
  return fs::path(kNodeConfigDirectory) / (Name() + ".toml");
}

absl::StatusOr<std::vector<NodeDaemon>> LoadNodeDaemons(const NodeRoot& root) {
  const fs::path directory = root / kNodeConfigDirectory;
  std::vector<NodeDaemon> daemons;
  std::error_code error;
  for (fs::directory_iterator entry(directory, error), end; !error && entry != end;
       entry.increment(error)) {
    std::optional<NodeDaemon> daemon = DaemonOfFile(entry->path());
    if (!daemon) continue;
    RETURN_IF_ERROR(ReadSettings(root, *daemon));
    daemons.push_back(*std::move(daemon));
  }
  if (error && error != std::errc::no_such_file_or_directory) {
    return WithContext(Error(error.value()), "cannot list " + Quote(directory.native()));
  }
  std::ranges::sort(daemons, {}, &NodeDaemon::number);
  return daemons;
}

absl::Status SaveNodeDaemon(const NodeRoot& root, const NodeDaemon& daemon) {
  const fs::path path = root / daemon.ConfigPath();
  TomlFile file;
  if (std::error_code ignored; fs::exists(path, ignored)) {
    ASSIGN_OR_RETURN(file, TomlFile::Load(path));
  } else {
    file.Set("cluster", std::string(kNodeClusterFile));
    file.Set("dir", daemon.dir.native());
  }
  const bool is_named = file.Has("name");
  if (!is_named) {
    file.Set("name", daemon.is_metad() ? absl::StrCat("metad-", daemon.seat) : daemon.Name());
  }
  const std::string listen = daemon.listen.ToString();
  const std::string before = file.Get<std::string>("listen").value_or("");
  if (is_named && before == listen) return absl::OkStatus();
  // An address that the administrator has chosen stays.
  const std::string usual = MetricsFor(HostPort::Parse(before).value_or(HostPort()));
  if (file.Get<std::string>("metrics").value_or(usual) == usual) {
    file.Set("metrics", MetricsFor(daemon.listen));
  }
  file.Set("listen", listen);
  return WriteNodeFile(path, absl::StrCat("# The keys are named as the flags in `millrace-",
                                          daemon.role(), " --help`.\n", file.ToString()));
}

absl::Status MakeNodeDirectory(const fs::path& path) {
  if (std::error_code ignored; fs::is_directory(path, ignored)) return absl::OkStatus();
  RETURN_IF_ERROR(MakeNodeDirectory(path.parent_path()));
  const std::string failure = "cannot make " + Quote(path.native());
  if (mkdir(path.c_str(), 0755) != 0 || chmod(path.c_str(), 0755) != 0) return SystemError(failure);
  return SyncDirectory(path.parent_path());
}

absl::Status WriteNodeFile(const fs::path& path, std::string_view text, mode_t mode) {
  RETURN_IF_ERROR(MakeNodeDirectory(path.parent_path()));
  if (const auto old = ReadSmallFile(path); !old.ok() || *old != text) {
    RETURN_IF_ERROR(ReplaceFile(path, text, mode));
  }
  const std::string failure = "cannot set the mode of " + Quote(path.native());
  return chmod(path.c_str(), mode) == 0 ? absl::OkStatus() : SystemError(failure);
}

}  // namespace millrace::cli
