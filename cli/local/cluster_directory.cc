#include "cli/local/cluster_directory.h"

#include <fcntl.h>
#include <sys/file.h>

#include <algorithm>
#include <csignal>
#include <iostream>
#include <optional>
#include <vector>

#include "absl/strings/str_cat.h"
#include "cli/local/cluster_record.h"
#include "cli/local/local_etcd.h"
#include "cli/local/poll.h"
#include "common/error.h"
#include "common/local_file.h"
#include "common/text.h"

namespace millrace::cli {
namespace {

namespace fs = std::filesystem;

constexpr absl::Duration kDeathPatience = absl::Seconds(15);

bool IsAlive(const Process& process) {
  const Process::State state = process.CurrentState();
  return state == Process::State::kRunning || state == Process::State::kFrozen;
}

// The name of the directory in `cluster` that a daemon serves, if it serves one there.
std::optional<std::string> NameIn(const fs::path& cluster, const Process& daemon) {
  const std::vector<std::string>& arguments = daemon.arguments();
  const auto flag = std::ranges::find(arguments, "--dir");
  if (arguments.end() - flag < 2) return std::nullopt;
  const fs::path dir = *std::next(flag);
  const bool started_by_up = std::ranges::count(arguments, "--ready-fd") > 0;

  // `up` starts daemons in the cluster's directory, which identifies them even after it has moved.
  std::error_code ignored;
  const fs::path home = daemon.Entry("cwd");
  if (fs::equivalent(started_by_up ? home : home / dir.parent_path(), cluster, ignored)) {
    return dir.filename();
  }
  return std::nullopt;
}

}  // namespace

bool HoldsNothing(const fs::path& directory) {
  const std::string draft = absl::StrCat(ClusterRecord::kFileName, ".new");
  std::error_code error;
  for (fs::directory_iterator entry(directory, error), end; !error && entry != end;
       entry.increment(error)) {
    const std::string name = entry->path().filename();
    if (name != "lost+found" && name != draft) return false;
  }
  return !error || error == std::errc::no_such_file_or_directory;
}

absl::StatusOr<ClusterDirectory> ClusterDirectory::Lock(const fs::path& path) {
  const std::string failure = "cannot open " + Quote(path.native());
  ClusterDirectory directory;
  std::error_code error;
  directory.path_ = fs::canonical(path, error);
  if (error) return WithContext(Error(error.value()), failure);
  directory.lock_ = UniqueFd(open(directory.path_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!directory.lock_) return SystemError(failure);
  // A daemon locks its own directory for good, so waiting for that one would never end.
  if (!directory.HasRecord() && fs::exists(path / "identity.toml", error)) {
    return Error(EINVAL, Quote(path.native()) + " is one daemon's directory, not a cluster's");
  }
  if (flock(directory.lock_.get(), LOCK_EX | LOCK_NB) == 0) return directory;
  std::cerr << "Waiting for another `up` or `down` in " << Quote(path.native()) << ".\n";
  if (TEMP_FAILURE_RETRY(flock(directory.lock_.get(), LOCK_EX)) != 0) return SystemError(failure);
  return directory;
}

bool ClusterDirectory::HasRecord() const {
  std::error_code ignored;
  return fs::exists(path_ / ClusterRecord::kFileName, ignored);
}

std::map<std::string, Process> ClusterDirectory::FindDaemons() const {
  std::map<std::string, Process> daemons;
  for (const std::string role : {"metad", "stored"}) {
    for (const Process& process : Process::FindAll("millrace-" + role)) {
      const std::optional<std::string> name = NameIn(path_, process);
      if (name && name->starts_with(role + "-") && IsAlive(process))
        daemons.emplace(*name, process);
    }
  }
  if (const std::optional<Process> etcd = FindLocalEtcd(path_); etcd && IsAlive(*etcd)) {
    daemons.emplace(kLocalEtcd, *etcd);
  }
  return daemons;
}

absl::Status ClusterDirectory::WritePid(const std::string& name, pid_t pid) const {
  const fs::path file = path_ / (name + ".pid");
  const std::string text = absl::StrCat(pid, "\n");
  return ReadSmallFile(file).value_or("") == text ? absl::OkStatus() : ReplaceFile(file, text);
}

absl::Status ClusterDirectory::AwaitRelease(const std::string& name) const {
  const fs::path data = path_ / name;
  const UniqueFd probe(open(data.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!probe ||
      PollUntil(kDeathPatience, [&] { return flock(probe.get(), LOCK_SH | LOCK_NB) == 0; })) {
    return absl::OkStatus();
  }
  return Error(EBUSY, Quote(data.native()) +
                          " is in use by a process that cannot be seen from here. Did another user "
                          "or container start it?");
}

absl::Status ClusterDirectory::Stop(const std::string& name) const {
  const std::map<std::string, Process> daemons = FindDaemons();
  const auto found = daemons.find(name);
  return found == daemons.end() ? absl::OkStatus() : StopProcesses({found->second});
}

absl::Status ClusterDirectory::StopEach(std::string_view role) const {
  std::vector<Process> chosen;
  for (const auto& [name, process] : FindDaemons()) {
    if (name.starts_with(role)) chosen.push_back(process);
  }
  return StopProcesses(chosen);
}

absl::Status ClusterDirectory::StopAll() const {
  // Targets take leave of metad, so it must be awake, and go later. So it is with etcd.
  std::vector<Process> daemons;
  for (const auto& [name, process] : FindDaemons()) {
    process.Signal(SIGCONT);
    daemons.push_back(process);
  }
  absl::Status status = StopEach("stored");
  status.Update(StopEach("metad"));
  status.Update(StopProcesses(daemons));

  std::error_code error;
  for (fs::directory_iterator entry(path_, error), end; status.ok() && !error && entry != end;
       entry.increment(error)) {
    const std::string name = entry->path().stem();
    const bool of_daemon =
        name.starts_with("metad-") || name.starts_with("stored-") || name == kLocalEtcd;
    if (!of_daemon || entry->path().extension() != ".pid") continue;
    status = AwaitRelease(name);
    if (status.ok()) unlink(entry->path().c_str());
  }
  return status;
}

}  // namespace millrace::cli
