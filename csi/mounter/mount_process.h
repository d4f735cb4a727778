// One `millrace mount`, as a child of the mounter.
#pragma once

#include <sys/types.h>

#include <atomic>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "absl/status/statusor.h"
#include "common/unique_fd.h"
#include "proto/mounter.pb.h"

namespace millrace::csi {

// Its log goes to our standard error. Its token is in no argument and on no drive. Thread-safe.
class MountProcess {
 public:
  // `flags` come before the order's own.
  static absl::StatusOr<std::unique_ptr<MountProcess>> Start(const proto::MountOrder& order,
                                                             const std::vector<std::string>& flags);
  ~MountProcess();  // Kills it.

  // Call it once. If the process ends instead, the error is the last thing that it said.
  absl::Status AwaitReady();

  // However it ends, it leaves a dead mount, on which every call fails. If it unmounted, a
  // container that restarts would write to the bare directory on the node's drive.
  void Kill();

  bool has_ended() const { return has_ended_; }

 private:
  MountProcess(pid_t pid, UniqueFd ready, UniqueFd output);

  void Follow(const UniqueFd& output);

  const pid_t pid_;
  const UniqueFd ready_;
  std::mutex reaping_;  // Held while `pid_` is used, so that it cannot become another's.
  std::atomic<bool> has_ended_ = false;
  std::string last_line_;  // The follower's, until it has ended.
  std::thread follower_;
};

}  // namespace millrace::csi
