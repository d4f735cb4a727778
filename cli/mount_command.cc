#include <cstdlib>
#include <memory>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "cli/command.h"
#include "cli/local/child.h"
#include "cli/local/mount_table.h"
#include "cli/local/mounts.h"
#include "client/cache/store.h"
#include "common/cluster_config.h"
#include "common/daemon.h"
#include "common/error.h"
#include "common/text.h"
#include "fuse/mount.h"

namespace millrace::cli {
namespace {

namespace fs = std::filesystem;

struct MountFlags {
  std::string mountpoint;
  std::optional<std::string> subdir;
  bool read_only = false;
  bool foreground = false;
  bool never_unmount = false;
  std::vector<std::string> options;
  std::optional<uint32_t> ready_fd;
  std::optional<std::string> cache_dir;
  std::optional<uint64_t> cache_size;
  std::optional<std::string> metrics;
  std::optional<std::string> log_format;
  std::optional<std::string> log_file;
};

absl::Status Serve(const MountFlags& flags, const fs::path& mountpoint,
                   const std::string& cluster) {
  LogOptions log{.file = flags.log_file.value_or("")};
  ASSIGN_OR_RETURN(log.format, ParseLogFormat(flags.log_format.value_or("text")));
  RETURN_IF_ERROR(InitDaemon("mount", log));
  fuse::MountOptions options;
  if (flags.metrics) {
    ASSIGN_OR_RETURN(options.metrics, monitoring::ParseAddress(*flags.metrics));
  }
  options.mountpoint = mountpoint;
  options.subdir = flags.subdir.value_or("/");
  options.read_only = flags.read_only;
  options.never_unmount = flags.never_unmount;
  options.options = flags.options;
  options.cache_directory = flags.cache_dir.value_or("");
  options.cache_bytes = flags.cache_size.value_or(0);
  options.client.cluster = cluster;
  return fuse::ServeMount(options, [&] {
    if (flags.ready_fd) ReportReady(static_cast<int>(*flags.ready_fd));
  });
}

absl::Status ServeInBackground(const MountFlags& flags, const fs::path& mountpoint,
                               const std::string& cluster) {
  std::vector<std::string> words = {"--cluster", cluster};
  if (flags.subdir) words.push_back("--subdir=" + *flags.subdir);
  if (flags.read_only) words.emplace_back("--read-only");
  if (std::error_code ignored; flags.cache_dir) {
    words.push_back("--cache-dir=" + fs::absolute(*flags.cache_dir, ignored).native());
    words.push_back(absl::StrCat("--cache-size=", *flags.cache_size));
  }
  for (const std::string& option : flags.options) words.push_back("-o" + option);
  if (flags.metrics) words.push_back("--metrics=" + *flags.metrics);
  if (flags.log_format) words.push_back("--log-format=" + *flags.log_format);
  ASSIGN_OR_RETURN(UniqueFd log,
                   flags.log_file ? OpenLog(*flags.log_file) : OpenMountLog(mountpoint));
  std::error_code error;
  const fs::path log_path = fs::read_symlink(absl::StrCat("/proc/self/fd/", log.get()), error);
  if (fs::is_regular_file(log_path, error)) words.push_back("--log-file=" + log_path.native());
  return MountInBackground(mountpoint, std::move(words), std::move(log));
}

// The mount's process has another working directory, so it needs the absolute name.
absl::StatusOr<std::string> FindCluster(const std::string& flag) {
  RETURN_IF_ERROR(ClusterConfig::Load(flag).status());
  const char* variable = std::getenv("MILLRACE_CLUSTER");
  std::error_code ignored;
  return fs::absolute(flag.empty() && variable != nullptr ? variable : flag, ignored).native();
}

absl::Status Mount(const MountFlags& flags, const std::string& cluster_flag) {
  if (flags.cache_dir.has_value() != flags.cache_size.has_value()) {
    return UsageError("--cache-dir and --cache-size go together");
  }
  if (flags.cache_dir == "") return UsageError("--cache-dir must name a directory");
  if (flags.cache_size && *flags.cache_size < cache::kMinCapacity) {
    return UsageError("--cache-size must be at least " + FormatSize(cache::kMinCapacity));
  }
  if (const auto address = monitoring::ParseAddress(flags.metrics.value_or("none"));
      !address.ok()) {
    return UsageError(WithContext(address.status(), "--metrics").message());
  }
  ASSIGN_OR_RETURN(const std::string cluster, FindCluster(cluster_flag));
  const absl::StatusOr<fs::path> mountpoint = ResolveMountpoint(flags.mountpoint);
  if (!mountpoint.ok()) {
    return WithContext(mountpoint.status(), "the mountpoint must be a directory that exists");
  }
  RETURN_IF_ERROR(fuse::CheckCanMount());
  RETURN_IF_ERROR(MakeWayForMount(*mountpoint));
  const absl::Status status =
      (flags.foreground ? Serve : ServeInBackground)(flags, *mountpoint, cluster);
  // Only the mount can judge the words of -o. From the background, only its last line comes back.
  const bool misused = !flags.ready_fd && absl::StrContains(status.message(), "mount option");
  return misused ? UsageError(status.message()) : status;
}

}  // namespace

Command MountCommand() {
  const auto flags = std::make_shared<MountFlags>();
  return {
      .name = "mount",
      .summary = "Mount a cluster, and return when the mount is ready",
      .details =
          "Mounted by root, it serves all users. The mount at /mnt/data logs to\n"
          "~/.local/state/millrace/mnt-data.log (under $XDG_STATE_HOME if that is set, and\n"
          "to /tmp/millrace-mount-*.log if there is no home to write in).",
      .example = "millrace mount /mnt/data --cluster ~/cluster --subdir /imagenet --read-only",
      .parameters =
          {
              {"MOUNTPOINT", "A directory that exists", Required{&flags->mountpoint}},
              {"--subdir P", "Show only this directory of the cluster", Text{&flags->subdir}},
              {"--read-only", "Refuse every change", Switch{&flags->read_only}},
              {"--foreground", "Stay until it is unmounted, and log to standard error",
               Switch{&flags->foreground}},
              {"-o OPTIONS",
               "Mount options, separated by commas. timeout=SECONDS is how long a call waits for a "
               "daemon before it fails with EIO (default: 300). write_behind=SIZE, read_ahead=SIZE "
               "and "
               "metadata_cache=SIZE bound its memory, and epoch lets the kernel keep names longer",
               Words{&flags->options}},
              {"--never-unmount", "", Switch{&flags->never_unmount}},
              {"--ready-fd N", "", Number{&flags->ready_fd, 3, INT32_MAX}},
              {"--cache-dir D", "Keep what is read in this directory, on a local drive",
               Text{&flags->cache_dir}},
              {"--cache-size SIZE", "How much of the drive that may take",
               Size{&flags->cache_size}},
              {"--metrics HOST:PORT",
               "Where to serve /metrics, /healthz and /readyz, or none (default: 127.0.0.1:0)",
               Text{&flags->metrics}},
              {"--log-format FORMAT", "text or json (default: text)",
               Text{&flags->log_format, {"text", "json"}}},
              {"--log-file FILE", "Log there. It is rotated at 16M, and four old ones are kept",
               Text{&flags->log_file}},
          },
      .run = [flags](const std::string& cluster) { return Mount(*flags, cluster); },
  };
}

}  // namespace millrace::cli
