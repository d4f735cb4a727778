// The directory of `up`, and the daemons that run in it.
//
// A daemon is recognised by its program and the directory that it serves, never by its pid file.
// Those files are for people and scripts; one that is stale or lost misleads neither `up` nor
// `down`.
#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "absl/status/statusor.h"
#include "cli/local/process.h"
#include "common/unique_fd.h"

namespace millrace::cli {

// Whether a directory is missing, or holds only what a new file system does.
bool HoldsNothing(const std::filesystem::path& directory);

class ClusterDirectory {
 public:
  // Waits for any other `up` or `down` there, and keeps them out for as long as the result lives.
  static absl::StatusOr<ClusterDirectory> Lock(const std::filesystem::path& path);

  const std::filesystem::path& path() const { return path_; }  // Absolute.
  std::filesystem::path LogOf(const std::string& name) const { return path_ / (name + ".log"); }

  bool HasRecord() const;

  // By name. None of them is dying.
  std::map<std::string, Process> FindDaemons() const;

  absl::Status WritePid(const std::string& name, pid_t pid) const;

  // Waits until a daemon that has just died has let go of its directory.
  absl::Status AwaitRelease(const std::string& name) const;

  absl::Status Stop(const std::string& name) const;    // If it runs.
  absl::Status StopEach(std::string_view role) const;  // "stored", "metad" or "etcd".
  absl::Status StopAll() const;

 private:
  ClusterDirectory() = default;

  std::filesystem::path path_;
  UniqueFd lock_;
};

}  // namespace millrace::cli
