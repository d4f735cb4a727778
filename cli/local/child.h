// Starting programs that outlive this one.
#pragma once

#include <sys/types.h>

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/unique_fd.h"

namespace millrace::cli {

absl::StatusOr<std::filesystem::path> ThisProgram();

// Looks in the directories of `first`, and then in those of PATH.
std::optional<std::filesystem::path> FindProgram(const std::string& name,
                                                 std::vector<std::filesystem::path> first);

// `role` is "metad" or "stored".
absl::StatusOr<std::filesystem::path> FindDaemonProgram(const std::string& role);

// Opens a file to take a child's output, after what it already holds.
absl::StatusOr<UniqueFd> OpenLog(const std::filesystem::path& path);

// A process in a session of its own. It inherits no descriptor and no signal setting, so it keeps
// neither a terminal nor a caller's pipe open.
class Child {
 public:
  // The descriptor on which the child can say that it serves: see ReportReady.
  static constexpr int kReadyFd = 3;

  // The child runs in `directory`, with both its outputs going to `log`.
  static absl::StatusOr<Child> Start(const std::filesystem::path& program,
                                     std::vector<std::string> arguments,
                                     const std::filesystem::path& directory, UniqueFd log);

  pid_t pid() const { return pid_; }

  // If the child ends instead, the error is the last thing that it said. If the wait is interrupted
  // or takes minutes, the child is left running.
  absl::Status AwaitReady();

  // An error, as above, unless it exits with 0.
  absl::Status AwaitExit();

  // Kills it, unless one of the waits has seen it end.
  void Kill();

 private:
  Child() = default;

  std::string LastWords() const;

  pid_t pid_ = 0;
  bool ended_ = false;
  UniqueFd ready_;
  UniqueFd log_;
  off_t log_start_ = 0;
};

}  // namespace millrace::cli
