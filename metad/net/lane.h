// One thread that serves clients' sessions. A call is read, run and answered on it, and so costs
// one wake-up.
#pragma once

#include <deque>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "common/trust/tls.h"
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

  // Takes a connection whose preamble has been read. `tls` is null if that announced none.
  void Adopt(UniqueFd socket, const TlsContext* tls);

 private:
  class Connection;
  using ConnectionPtr = std::shared_ptr<Connection>;

  explicit Lane(Core& core) : core_(core) {}
  void Schedule(ConnectionPtr connection);
  void Run();
  void Attend(const ConnectionPtr& connection);
  void NoteStranger(const ConnectionPtr& connection);

  Core& core_;
  UniqueFd epoll_;
  UniqueFd wake_;
  absl::flat_hash_map<Connection*, ConnectionPtr> connections_;  // The thread's own.
  // The thread's own. Those that may not have greeted yet, and when they came, oldest first.
  std::deque<std::pair<absl::Time, std::weak_ptr<Connection>>> strangers_;

  std::mutex mutex_;
  std::vector<ConnectionPtr> ready_;  // Guarded by mutex_.
  bool asleep_ = false;               // Guarded by mutex_.
  bool stopping_ = false;             // Guarded by mutex_.
  std::thread thread_;
};

}  // namespace millrace::metad
