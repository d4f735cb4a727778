#include "cli/doctor/machine_checks.h"

#include <fcntl.h>
#include <glob.h>
#include <liburing.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "cli/terminal.h"
#include "common/error.h"
#include "common/local_file.h"
#include "common/text.h"
#include "common/toml_file.h"
#include "common/unique_fd.h"
#include "fabric/server.h"
#include "fuse/mount.h"

namespace millrace::cli {
namespace {

namespace fs = std::filesystem;

constexpr size_t kProbeBytes = 4096;

std::vector<fs::path> Matching(const fs::path& pattern) {
  glob_t found{};
  std::vector<fs::path> paths;
  if (glob(pattern.c_str(), 0, nullptr, &found) == 0) {
    paths.assign(found.gl_pathv, found.gl_pathv + found.gl_pathc);
  }
  globfree(&found);
  return paths;
}

std::vector<fs::path> RdmaDevices() { return Matching("/sys/class/infiniband/*"); }

bool HasActivePort(const fs::path& device) {
  return std::ranges::any_of(Matching(device / "ports/*/state"), [](const fs::path& state) {
    return absl::StrContains(ReadSmallFile(state).value_or(""), ": ACTIVE");
  });
}

absl::StatusOr<UniqueFd> OpenNamelessFile(const fs::path& directory) {
  UniqueFd file(open(directory.c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, 0600));
  if (file) return file;
  std::string name = directory / ".millrace-doctor-XXXXXX";
  file = UniqueFd(mkostemp(name.data(), O_CLOEXEC));
  if (!file) return Error(errno);
  unlink(name.c_str());
  return file;
}

}  // namespace

Finding ExamineFuse() {
  const absl::Status status = fuse::CheckCanMount();
  if (status.ok()) return Finding::Ok("fuse", "this user can mount");
  return Finding::Problem("fuse", std::string(status.message()),
                          "install fuse3, run `modprobe fuse`, and give /dev/fuse mode 0666. A "
                          "container needs `--device /dev/fuse`");
}

Finding ExamineLockedMemory() {
  rlimit limit{};
  getrlimit(RLIMIT_MEMLOCK, &limit);
  if (limit.rlim_cur == RLIM_INFINITY) return Finding::Ok("locked_memory", "there is no limit");
  const std::string detail = "the limit is " + FormatSize(limit.rlim_cur);
  if (RdmaDevices().empty()) return Finding::Ok("locked_memory", detail + ", and tcp locks none");
  const std::string remedy =
      "put `* - memlock unlimited` and `root - memlock unlimited` in /etc/security/limits.conf, "
      "and log in again. A service needs "
      "LimitMEMLOCK=infinity, and a container `--ulimit memlock=-1`";
  if (geteuid() == 0) {
    return Finding::Warning("locked_memory", detail + ", which would bind other users' RDMA",
                            remedy);
  }
  // The buffers of a client, with the default bounds, take less than this.
  if (limit.rlim_cur >= rlim_t{1} << 30) return Finding::Ok("locked_memory", detail);
  return Finding::Problem("locked_memory", detail + ", and RDMA locks every buffer", remedy);
}

Finding ExamineIoUring() {
  io_uring ring{};
  const int result = io_uring_queue_init(1, &ring, 0);
  if (result < 0) {
    return Finding::Warning(
        "io_uring",
        absl::StrCat("it is refused (", std::strerror(-result),
                     "), so targets here use plain calls, which are slower"),
        "run `sysctl kernel.io_uring_disabled=0`, or allow it in the container's seccomp profile");
  }
  io_uring_queue_exit(&ring);
  return Finding::Ok("io_uring", "it is available");
}

Finding ExamineRdma() {
  std::vector<std::string> all;
  std::vector<std::string> active;
  for (const fs::path& device : RdmaDevices()) {
    all.push_back(device.filename());
    if (HasActivePort(device)) active.push_back(device.filename());
  }
  if (all.empty()) return Finding::Ok("rdma", "there is no device, so data goes over tcp");
  if (active.empty()) {
    return Finding::Warning("rdma", "no port is active on " + absl::StrJoin(all, ", "),
                            "check the cable, the switch and the subnet manager: see `rdma link`");
  }
  const std::string names = absl::StrJoin(active, ", ");
  const auto can_open = [](const fs::path& file) { return access(file.c_str(), R_OK | W_OK) == 0; };
  if (std::ranges::none_of(Matching("/dev/infiniband/uverbs*"), can_open)) {
    return Finding::Warning("rdma", "this user cannot open /dev/infiniband to use " + names,
                            "install rdma-core, and run `modprobe -a ib_uverbs rdma_ucm`. A "
                            "container needs `--device /dev/infiniband`");
  }
  const absl::StatusOr<std::string> host = fabric::FindRdmaHost("auto");
  if (host.ok()) return Finding::Ok("rdma", absl::StrCat(names, " can serve, at ", *host));
  return Finding::Warning("rdma", "libfabric cannot use " + names,
                          "give the card's interface an IP address, install ibverbs-providers, and "
                          "run `modprobe rdma_ucm`");
}

Finding ExamineDirectIo(const fs::path& directory) {
  const std::string name = Quote(directory.native());
  const absl::StatusOr<UniqueFd> file = OpenNamelessFile(directory);
  if (ErrnoOf(file.status()) == EACCES) {
    return Finding::Skipped("o_direct", "this user cannot write in " + name);
  }
  if (!file.ok()) {
    return Finding::Problem("o_direct",
                            absl::StrCat("cannot write in ", name, ": ", file.status().message()),
                            "mount its drive there, for writing");
  }
  alignas(kProbeBytes) const std::array<char, kProbeBytes> block{};
  if (fcntl(file->get(), F_SETFL, O_DIRECT) == 0 &&
      pwrite(file->get(), block.data(), block.size(), 0) >= 0) {
    return Finding::Ok("o_direct", "it works in " + name);
  }
  if (const int code = errno; code != EINVAL) {
    return Finding::Problem("o_direct",
                            absl::StrCat("cannot write in ", name, ": ", std::strerror(code)),
                            "make room on its drive, or see what `dmesg` says of it");
  }
  return Finding::Warning("o_direct", name + " refuses it, so a target there is slower",
                          "keep the data on XFS or ext4");
}

Findings ExamineSecrets(const std::set<fs::path>& files) {
  Findings findings;
  size_t sound = 0;
  for (const fs::path& path : files) {
    const absl::StatusOr<TomlFile> file = TomlFile::Load(path);
    struct stat info{};
    if (!file.ok() || !(file->Has("key") || file->Has("token")) || stat(path.c_str(), &info) != 0) {
      continue;
    }
    if ((info.st_mode & (S_IRWXG | S_IRWXO)) == 0) {
      ++sound;
      continue;
    }
    findings.push_back(Finding::Problem(
        "secrets",
        absl::StrFormat("%s has %s, and its mode %04o lets other users in", Quote(path.native()),
                        file->Has("key") ? "the cluster's key" : "a token", info.st_mode & 07777),
        "run `chmod 600 " + ShellWord(path.native()) + "`"));
  }
  if (!findings.empty()) return findings;
  if (sound == 0) return {Finding::Skipped("secrets", "found no key or token to check")};
  return {Finding::Ok("secrets", "found " + Count(sound, "file") + ", closed to other users")};
}

}  // namespace millrace::cli
