// What a thread of the fabric blocks in.
#pragma once

#include <list>
#include <memory>
#include <mutex>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "common/unique_fd.h"
#include "fabric/server.h"

namespace millrace::fabric {

// Post and Wake are thread-safe. The rest belongs to the loop's thread.
class EventLoop final : public Worker {
 public:
  static absl::StatusOr<std::unique_ptr<EventLoop>> Create();

  void Post(absl::AnyInvocable<void() &&> task) override;
  void Watch(int fd, absl::AnyInvocable<void()> ready) override;

  // Makes Wait return whenever `fd` is readable, in place of the one named before, which must still
  // be open. A negative one stands for none.
  void WakeOn(int fd);

  // Makes the current or the next Wait return.
  void Wake();

  // Blocks for at most `limit`, and runs the watchers and tasks that are due.
  void Wait(absl::Duration limit);

  // Destroys the tasks that have not run, and from now on those that are posted.
  void Close();

 private:
  using Task = absl::AnyInvocable<void() &&>;
  using Watcher = absl::AnyInvocable<void()>;

  EventLoop() = default;

  UniqueFd epoll_;
  UniqueFd wake_;
  int wake_on_ = -1;
  int skipped_polls_ = 0;
  std::list<Watcher> watchers_;
  std::vector<Task> running_;

  std::mutex mutex_;
  std::vector<Task> tasks_;  // Guarded by mutex_.
  bool asleep_ = false;      // Guarded by mutex_.
  bool woken_ = false;       // Guarded by mutex_.
  bool closed_ = false;      // Guarded by mutex_.
};

}  // namespace millrace::fabric
