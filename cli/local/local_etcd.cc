#include "cli/local/local_etcd.h"

#include <sys/stat.h>
#include <unistd.h>

#include "absl/strings/str_cat.h"
#include "common/error.h"
#include "common/text.h"

namespace millrace::cli {

// etcd wants a socket's name to look like HOST:PORT.
std::string LocalEtcdUrl() { return absl::StrCat("unix:", kLocalEtcd, "/client:0"); }

absl::StatusOr<std::filesystem::path> FindEtcdProgram() {
  if (auto program = FindProgram("etcd", {})) return *std::move(program);
  return Error(ENOENT, "several metads need etcd on PATH: Debian's package is etcd-server");
}

absl::StatusOr<Child> StartLocalEtcd(const std::filesystem::path& cluster, UniqueFd log) {
  ASSIGN_OR_RETURN(const std::filesystem::path program, FindEtcdProgram());
  const std::filesystem::path home = cluster / kLocalEtcd;
  const std::string failure = "cannot make " + Quote(home.native());
  if ((mkdir(home.c_str(), 0700) != 0 && errno != EEXIST) || chmod(home.c_str(), 0700) != 0) {
    return SystemError(failure);
  }
  for (const char* socket : {"client:0", "peer:0"})
    unlink((home / socket).c_str());  // If it was killed.
  return Child::Start(
      program,
      {"--name=local", "--data-dir=data", "--logger=zap", "--log-level=warn",
       "--listen-client-urls=unix://client:0", "--advertise-client-urls=unix://client:0",
       "--listen-peer-urls=unix://peer:0", "--initial-advertise-peer-urls=unix://peer:0",
       "--initial-cluster=local=unix://peer:0", "--enable-grpc-gateway=false",
       "--snapshot-count=10000"},  // It keeps that many entries in memory.
      home, std::move(log));
}

std::optional<Process> FindLocalEtcd(const std::filesystem::path& cluster) {
  const std::string home = cluster / kLocalEtcd;
  for (const Process& process : Process::FindAll("etcd")) {
    std::error_code ignored;
    const std::string directory = std::filesystem::read_symlink(process.Entry("cwd"), ignored);
    if (directory == home || directory == home + " (deleted)") return process;
  }
  return std::nullopt;
}

}  // namespace millrace::cli
