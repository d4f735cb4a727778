#include "cli/local/child.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <tuple>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "cli/local/interrupt.h"
#include "common/clock.h"
#include "common/error.h"
#include "common/text.h"

namespace millrace::cli {
namespace {

namespace fs = std::filesystem;

// A daemon may have a long log to replay.
constexpr absl::Duration kReadyPatience = absl::Minutes(5);

// close_range(2), which older C libraries do not name.
constexpr int kCloseRangeSyscall = 436;

struct Pipe {
  UniqueFd read_end;
  UniqueFd write_end;
};

absl::StatusOr<Pipe> MakePipe() {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return SystemError("cannot make a pipe");
  return Pipe{.read_end = UniqueFd(ends[0]), .write_end = UniqueFd(ends[1])};
}

// Runs between fork and exec, so it makes only async-signal-safe calls. `failure` gets the errno,
// or is closed by a successful exec.
[[noreturn]] void Execute(char* const* argv, const char* directory, int log, int ready,
                          int failure) {
  constexpr int kFailureFd = Child::kReadyFd + 1;
  failure = fcntl(failure, F_DUPFD, kFailureFd + 1);
  setsid();
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
  for (int signal = 1; signal < NSIG; ++signal) std::signal(signal, SIG_DFL);

  dup2(open("/dev/null", O_RDONLY), STDIN_FILENO);
  dup2(log, STDOUT_FILENO);
  dup2(log, STDERR_FILENO);
  dup2(ready, Child::kReadyFd);
  fcntl(Child::kReadyFd, F_SETFD, 0);
  dup3(failure, kFailureFd, O_CLOEXEC);
  if (syscall(kCloseRangeSyscall, kFailureFd + 1, ~0U, 0) != 0) {
    const int limit = std::min(getdtablesize(), 1 << 20);
    for (int fd = kFailureFd + 1; fd < limit; ++fd) close(fd);
  }

  if (chdir(directory) == 0) execv(argv[0], argv);
  const int code = errno;
  std::ignore = write(kFailureFd, &code, sizeof(code));
  _exit(127);
}

}  // namespace

absl::StatusOr<fs::path> ThisProgram() {
  std::error_code error;
  fs::path path = fs::read_symlink("/proc/self/exe", error);
  if (error) return WithContext(Error(error.value()), "cannot read /proc/self/exe");
  return path;
}

std::optional<fs::path> FindProgram(const std::string& name, std::vector<fs::path> first) {
  if (const char* path = std::getenv("PATH")) {
    for (const std::string_view entry : absl::StrSplit(path, ':', absl::SkipEmpty())) {
      first.emplace_back(entry);
    }
  }
  for (const fs::path& directory : first) {
    std::error_code ignored;
    const fs::path program = fs::absolute(directory / name, ignored);
    if (fs::is_regular_file(program, ignored) && access(program.c_str(), X_OK) == 0) return program;
  }
  return std::nullopt;
}

absl::StatusOr<fs::path> FindDaemonProgram(const std::string& role) {
  ASSIGN_OR_RETURN(const fs::path self, ThisProgram());
  const fs::path beside = self.parent_path();
  const fs::path in_build_tree = beside.parent_path() / role;
  const std::string name = "millrace-" + role;
  if (auto program = FindProgram(name, {beside, in_build_tree})) return *std::move(program);
  return Error(ENOENT, absl::StrCat("cannot find ", name, ": put it in ", Quote(beside.native()),
                                    " or on PATH"));
}

absl::StatusOr<UniqueFd> OpenLog(const fs::path& path) {
  const std::string failure = "cannot open " + Quote(path.native());
  UniqueFd log(open(path.c_str(), O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0644));
  if (!log) return SystemError(failure);
  return log;
}

absl::StatusOr<Child> Child::Start(const fs::path& program, std::vector<std::string> arguments,
                                   const fs::path& directory, UniqueFd log) {
  arguments.insert(arguments.begin(), program);
  std::vector<char*> argv(arguments.size() + 1, nullptr);
  std::ranges::transform(arguments, argv.begin(), [](std::string& word) { return word.data(); });

  ASSIGN_OR_RETURN(Pipe ready, MakePipe());
  ASSIGN_OR_RETURN(Pipe failure, MakePipe());
  Child child;
  child.ready_ = std::move(ready.read_end);
  child.log_ = std::move(log);
  child.log_start_ = lseek(child.log_.get(), 0, SEEK_END);
  child.pid_ = fork();
  if (child.pid_ < 0) return SystemError("cannot start a process");
  if (child.pid_ == 0) {
    Execute(argv.data(), directory.c_str(), child.log_.get(), ready.write_end.get(),
            failure.write_end.get());
  }
  failure.write_end = UniqueFd();
  int code = 0;
  if (TEMP_FAILURE_RETRY(read(failure.read_end.get(), &code, sizeof(code))) <= 0) return child;
  child.Kill();
  return WithContext(Error(code), "cannot run " + Quote(program.native()));
}

absl::Status Child::AwaitReady() {
  const absl::Time deadline = Clock::Real().Now() + kReadyPatience;
  pollfd ready{.fd = ready_.get(), .events = POLLIN, .revents = 0};
  while (poll(&ready, 1, /*timeout=*/100) <= 0) {
    RETURN_IF_ERROR(CheckInterrupt());
    if (Clock::Real().Now() > deadline) {
      return Error(ETIMEDOUT, "still not ready after " + absl::FormatDuration(kReadyPatience));
    }
  }
  if ((ready.revents & POLLIN) != 0) return absl::OkStatus();
  RETURN_IF_ERROR(AwaitExit());
  return Error(ECHILD, "it was stopped before it was ready");
}

absl::Status Child::AwaitExit() {
  int status = 0;
  ended_ = true;
  if (TEMP_FAILURE_RETRY(waitpid(pid_, &status, 0)) < 0) return Error(ECHILD, LastWords());
  if (WIFSIGNALED(status)) {
    return Error(ECHILD, absl::StrCat("it was ended by a signal: ", strsignal(WTERMSIG(status))));
  }
  return WEXITSTATUS(status) == 0 ? absl::OkStatus() : Error(ECHILD, LastWords());
}

void Child::Kill() {
  if (ended_) return;
  kill(pid_, SIGKILL);
  AwaitExit().IgnoreError();
}

std::string Child::LastWords() const {
  std::array<char, 8192> tail{};
  const off_t start =
      std::max<off_t>(log_start_, lseek(log_.get(), 0, SEEK_END) - std::ssize(tail));
  const ssize_t count = pread(log_.get(), tail.data(), tail.size(), start);
  const std::string_view text =
      absl::StripAsciiWhitespace({tail.data(), static_cast<size_t>(std::max<ssize_t>(count, 0))});
  if (text.empty()) return "it ended without a message";
  return std::string(text.substr(text.rfind('\n') + 1));
}

}  // namespace millrace::cli
