#include "cli/local/mounts.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/vfs.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <iostream>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "cli/local/child.h"
#include "cli/local/mount_table.h"
#include "cli/local/process.h"
#include "cli/terminal.h"
#include "common/error.h"
#include "common/text.h"

namespace millrace::cli {
namespace {

namespace fs = std::filesystem;

constexpr absl::Duration kExitPatience = absl::Seconds(30);
constexpr size_t kMaxLogName = 200;

bool Serves(const Process& process, const fs::path& mountpoint) {
  const std::vector<std::string>& words = process.arguments();
  std::error_code ignored;
  if (process.pid() == getpid() || std::ranges::count(words, "--foreground") == 0 ||
      !fs::equivalent(process.Entry("ns/mnt"), "/proc/self/ns/mnt", ignored)) {
    return false;
  }
  const fs::path directory = fs::read_symlink(process.Entry("cwd"), ignored);
  for (size_t i = 1; i < words.size(); ++i) {
    const bool is_value =
        words[i - 1] == "--subdir" || words[i - 1] == "--cluster" || words[i - 1] == "--cache-dir";
    if (!is_value && (directory / words[i] / "").lexically_normal() == mountpoint / "") return true;
  }
  return false;
}

std::vector<Process> FindServers(const fs::path& mountpoint) {
  std::vector<Process> servers = Process::FindAll("millrace");
  std::erase_if(servers, [&](const Process& process) { return !Serves(process, mountpoint); });
  return servers;
}

bool IsDead(const fs::path& mountpoint) {
  // A server that is frozen, or waits for its cluster, would keep statfs waiting too.
  for (const Process& server : FindServers(mountpoint)) {
    if (server.CurrentState() != Process::State::kDying) return false;
  }
  struct statfs unused{};
  return statfs(mountpoint.c_str(), &unused) != 0 && (errno == ENOTCONN || errno == ECONNABORTED);
}

absl::Status Detach(const fs::path& mountpoint, bool even_if_busy) {
  if (umount2(mountpoint.c_str(), UMOUNT_NOFOLLOW | (even_if_busy ? MNT_DETACH : 0)) == 0) {
    return absl::OkStatus();
  }
  if (errno != EPERM) return Error(errno);

  // The system's own comes first, because one in a user's environment is not setuid.
  const std::optional<fs::path> helper = FindProgram("fusermount3", {"/usr/bin", "/bin"});
  if (!helper) return Error(EPERM, "only root can do that without fusermount3: install fuse3");
  UniqueFd output(memfd_create("fusermount3", MFD_CLOEXEC));
  if (!output) return SystemError("cannot run fusermount3");
  ASSIGN_OR_RETURN(Child child,
                   Child::Start(*helper, {even_if_busy ? "-uz" : "-u", "--", mountpoint}, "/",
                                std::move(output)));
  const absl::Status status = child.AwaitExit();
  return absl::StrContains(status.message(), "resource busy") ? Error(EBUSY) : status;
}

fs::path StateDirectory() {
  const char* state = std::getenv("XDG_STATE_HOME");
  if (state != nullptr && state[0] == '/') return fs::path(state) / "millrace";
  const char* home = std::getenv("HOME");
  return home != nullptr && home[0] == '/' ? fs::path(home) / ".local/state/millrace" : fs::path();
}

}  // namespace

absl::Status MakeWayForMount(const fs::path& mountpoint) {
  if (MountTypeAt(mountpoint) != kMountType) return absl::OkStatus();
  if (!IsDead(mountpoint)) {
    return Error(EBUSY, absl::StrCat(Quote(mountpoint.native()),
                                     " is already a Millrace mount: first run `millrace umount ",
                                     ShellWord(mountpoint.native()), "`"));
  }
  return WithContext(Detach(mountpoint, /*even_if_busy=*/true),
                     "cannot remove the dead mount at " + Quote(mountpoint.native()));
}

absl::StatusOr<UniqueFd> OpenMountLog(const fs::path& mountpoint) {
  std::error_code ignored;
  if (const fs::path directory = StateDirectory(); !directory.empty()) {
    std::string name = absl::StrReplaceAll(mountpoint.relative_path().native(), {{"/", "-"}});
    if (name.size() > kMaxLogName) name.erase(0, name.size() - kMaxLogName);
    fs::create_directories(directory, ignored);
    if (absl::StatusOr<UniqueFd> log = OpenLog(directory / (name + ".log")); log.ok()) return log;
  }
  constexpr std::string_view kSuffix = ".log";
  std::string path = absl::StrCat("/tmp/millrace-mount-XXXXXX", kSuffix);
  UniqueFd log(mkostemps(path.data(), kSuffix.size(), O_APPEND | O_CLOEXEC));
  if (!log) return SystemError("cannot make a log file in ~/.local/state or in /tmp");
  return log;
}

absl::Status MountInBackground(const fs::path& mountpoint, std::vector<std::string> flags,
                               UniqueFd log) {
  ASSIGN_OR_RETURN(const fs::path self, ThisProgram());
  flags.insert(flags.begin(),
               {"mount", mountpoint, "--foreground", "--ready-fd", absl::StrCat(Child::kReadyFd)});
  ASSIGN_OR_RETURN(Child child, Child::Start(self, std::move(flags), "/", std::move(log)));
  const absl::Status status = child.AwaitReady();
  if (status.ok()) return status;
  child.Kill();
  MakeWayForMount(mountpoint).IgnoreError();
  return Error(ErrnoOf(status), absl::StripPrefix(status.message(), "millrace: "));
}

absl::Status Unmount(const fs::path& mountpoint) {
  const std::string name = Quote(mountpoint.native());
  const std::optional<std::string> type = MountTypeAt(mountpoint);
  if (!type) return Error(EINVAL, "nothing is mounted at " + name);
  if (type != kMountType) {
    return Error(EINVAL, absl::StrCat(name, " is not a Millrace mount, but one of ", Quote(*type)));
  }
  const std::vector<Process> servers = FindServers(mountpoint);
  absl::Status status = Detach(mountpoint, /*even_if_busy=*/false);
  if (ErrnoOf(status) == EBUSY && IsDead(mountpoint)) status = Detach(mountpoint, true);
  if (ErrnoOf(status) == EBUSY) {
    return Error(EBUSY, absl::StrCat(name, " is busy: a process has a file open or its working ",
                                     "directory there. `fuser -vm ", ShellWord(mountpoint.native()),
                                     "` shows which"));
  }
  RETURN_IF_ERROR(WithContext(status, "cannot unmount " + name));
  for (const Process& server : servers) {
    server.Signal(SIGCONT);
    if (server.AwaitEnd(kExitPatience)) continue;
    std::cerr << "Unmounted, but process " << server.pid()
              << " goes on: is the mount still in use elsewhere, such as in a container?\n";
  }
  return absl::OkStatus();
}

absl::Status ForceUnmount(const fs::path& mountpoint) {
  const std::vector<Process> servers = FindServers(mountpoint);
  absl::Status status;
  if (MountTypeAt(mountpoint) == kMountType) status = Detach(mountpoint, /*even_if_busy=*/true);
  status.Update(StopProcesses(servers));
  return status;
}

}  // namespace millrace::cli
