// One thread that serves clients' sessions. A call is read, run and answered on it, and so costs
// one wake-up.
#pragma once

#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "common/unique_fd.h"

namespace millrace::metad {

class Core;

// Thread-safe.
class Lane {
 public:
  // `core` must outlive the result.
  static absl::StatusOr<std::unique_ptr<Lane>> Start(Core& core);
  // Breaks its sessions, and returns when no call is running.
  ~Lane();

  // Takes a connection whose preamble has been read.
  void Adopt(UniqueFd socket);

 private:
  class Connection;
  using ConnectionPtr = std::shared_ptr<Connection>;

  explicit Lane(Core& core) : core_(core) {}
  void Schedule(ConnectionPtr connection);
  void Run();
  void Attend(const ConnectionPtr& connection);

  Core& core_;
  UniqueFd epoll_;
  UniqueFd wake_;
  absl::flat_hash_map<Connection*, ConnectionPtr> connections_;  // The thread's own.

  std::mutex mutex_;
  std::vector<ConnectionPtr> ready_;  // Guarded by mutex_.
  bool asleep_ = false;               // Guarded by mutex_.
  bool stopping_ = false;             // Guarded by mutex_.
  std::thread thread_;
};

}  // namespace millrace::metad
