#include "fabric/transport/event_loop.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <array>
#include <utility>

#include "absl/log/check.h"
#include "common/error.h"

namespace millrace::fabric {
namespace {

// A thread that has more to do looks at its descriptors only now and then, to save system calls.
constexpr int kMaxSkippedPolls = 3;

int ToEpollTimeout(absl::Duration limit) {
  if (limit == absl::InfiniteDuration()) return -1;
  limit = std::clamp(limit, absl::ZeroDuration(), absl::Hours(1));
  return static_cast<int>(absl::ToInt64Milliseconds(absl::Ceil(limit, absl::Milliseconds(1))));
}

}  // namespace

absl::StatusOr<std::unique_ptr<EventLoop>> EventLoop::Create() {
  std::unique_ptr<EventLoop> loop(new EventLoop);
  loop->epoll_ = UniqueFd(epoll_create1(EPOLL_CLOEXEC));
  loop->wake_ = UniqueFd(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
  epoll_event event{.events = EPOLLIN | EPOLLET};  // On edges, so that it need not be read.
  if (!loop->epoll_ || !loop->wake_ ||
      epoll_ctl(loop->epoll_.get(), EPOLL_CTL_ADD, loop->wake_.get(), &event) != 0) {
    return SystemError("creating an event loop");
  }
  return loop;
}

void EventLoop::Post(Task task) {
  {
    const std::scoped_lock lock(mutex_);
    if (closed_) return;
    tasks_.push_back(std::move(task));
    if (tasks_.size() > 1) return;
  }
  Wake();
}

void EventLoop::Watch(int fd, Watcher ready) {
  epoll_event event{.events = EPOLLIN, .data = {.ptr = &watchers_.emplace_back(std::move(ready))}};
  PCHECK(epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, fd, &event) == 0);
}

void EventLoop::WakeOn(int fd) {
  epoll_event event{.events = EPOLLIN};
  if (wake_on_ >= 0) PCHECK(epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, wake_on_, &event) == 0);
  if (fd >= 0) PCHECK(epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, fd, &event) == 0);
  wake_on_ = fd;
}

void EventLoop::Wake() {
  {
    const std::scoped_lock lock(mutex_);
    woken_ = true;
    if (!std::exchange(asleep_, false)) return;
  }
  eventfd_write(wake_.get(), 1);
}

void EventLoop::Wait(absl::Duration limit) {
  int timeout = ToEpollTimeout(limit);
  {
    const std::scoped_lock lock(mutex_);
    if (woken_) timeout = 0;
    asleep_ = timeout != 0;
  }
  std::array<epoll_event, 16> events;
  int count = 0;
  if (timeout != 0 || ++skipped_polls_ > kMaxSkippedPolls) {
    skipped_polls_ = 0;
    count = epoll_wait(epoll_.get(), events.data(), events.size(), timeout);
  }
  {
    const std::scoped_lock lock(mutex_);
    asleep_ = woken_ = false;
    running_.swap(tasks_);
  }
  for (int i = 0; i < count; ++i) {
    if (auto* const watcher = static_cast<Watcher*>(events[i].data.ptr)) (*watcher)();
  }
  for (Task& task : running_) std::exchange(task, nullptr)();
  running_.clear();
}

void EventLoop::Close() {
  {
    const std::scoped_lock lock(mutex_);
    closed_ = true;
    running_.swap(tasks_);
  }
  running_.clear();
  watchers_.clear();
}

}  // namespace millrace::fabric
