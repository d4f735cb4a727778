// The etcd of `up --metads`: one member, since all would share this machine's fate. It listens on
// sockets in a directory that only its user can enter, as it authenticates nobody.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "cli/local/child.h"
#include "cli/local/process.h"

namespace millrace::cli {

inline constexpr const char* kLocalEtcd = "etcd-0";

// For a process that runs in the cluster's directory.
std::string LocalEtcdUrl();

absl::StatusOr<std::filesystem::path> FindEtcdProgram();
// It does not report when it is ready.
absl::StatusOr<Child> StartLocalEtcd(const std::filesystem::path& cluster, UniqueFd log);
std::optional<Process> FindLocalEtcd(const std::filesystem::path& cluster);

}  // namespace millrace::cli
