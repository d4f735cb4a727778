#include "common/daemon.h"

#include <spdlog/spdlog.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <csignal>
#include <cstddef>
#include <cstdlib>
#include <cstring>
#include <string_view>

#include "common/unique_fd.h"

namespace millrace {
namespace {

sigset_t StopSignals() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGTERM);
  sigaddset(&signals, SIGINT);
  return signals;
}

// The protocol of sd_notify(3), for a unit of Type=notify.
void NotifySystemd(std::string_view state) {
  const char* variable = std::getenv("NOTIFY_SOCKET");
  const std::string_view name = variable != nullptr ? variable : "";
  sockaddr_un address{.sun_family = AF_UNIX};
  if (name.empty() || name.size() >= sizeof address.sun_path) return;
  name.copy(address.sun_path, name.size());
  if (name.starts_with('@')) address.sun_path[0] = '\0';  // An abstract socket.
  const UniqueFd fd(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  if (!fd || sendto(fd.get(), state.data(), state.size(), MSG_NOSIGNAL,
                    reinterpret_cast<const sockaddr*>(&address),
                    offsetof(sockaddr_un, sun_path) + name.size()) < 0) {
    spdlog::warn("cannot tell systemd {}: {}", state, std::strerror(errno));
  }
}

}  // namespace

absl::Status InitDaemon(const std::string& name, const LogOptions& log) {
  std::signal(SIGPIPE, SIG_IGN);
  const sigset_t signals = StopSignals();
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);

  if (rlimit files{}; getrlimit(RLIMIT_NOFILE, &files) == 0) {
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
  }
  return StartLog(name, log);
}

void ReportReady(int fd) {
  constexpr std::string_view kLine = "ready\n";
  NotifySystemd("READY=1");
  const UniqueFd pipe(fd);
  if (pipe && write(pipe.get(), kLine.data(), kLine.size()) < 0) {
    spdlog::warn("nobody is waiting to hear that this process is ready");
  }
}

void AwaitStopSignal() {
  const sigset_t signals = StopSignals();
  int received = 0;
  sigwait(&signals, &received);
  NotifySystemd("STOPPING=1");
  spdlog::info("stopping on {}", received == SIGTERM ? "SIGTERM" : "SIGINT");
}

}  // namespace millrace
