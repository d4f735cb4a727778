#include "csi/mounter/mount_process.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdio>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "common/error.h"

namespace millrace::csi {
namespace {

// The child's descriptors.
constexpr int kReadyFd = 3;
constexpr int kConfigurationFd = 4;
constexpr size_t kMaxLineBytes = 16384;

// Setting up the child's descriptors must not overwrite one that it has yet to get.
UniqueFd AboveTheChilds(const UniqueFd& fd) {
  return UniqueFd(fcntl(fd.get(), F_DUPFD_CLOEXEC, kConfigurationFd + 1));
}

// The end to read, and the child's.
absl::StatusOr<std::pair<UniqueFd, UniqueFd>> PipeFromChild() {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return SystemError("cannot make a pipe");
  return std::pair(UniqueFd(ends[0]), AboveTheChilds(UniqueFd(ends[1])));
}

absl::StatusOr<UniqueFd> FileInMemory(std::string_view text) {
  const UniqueFd file(memfd_create("client.toml", MFD_CLOEXEC));
  if (!file || write(file.get(), text.data(), text.size()) != std::ssize(text)) {
    return SystemError("cannot pass the token on");
  }
  return AboveTheChilds(file);
}

}  // namespace

absl::StatusOr<std::unique_ptr<MountProcess>> MountProcess::Start(
    const proto::MountOrder& order, const std::vector<std::string>& flags) {
  std::vector<std::string> words = {"millrace",
                                    "mount",
                                    order.mountpoint(),
                                    "--foreground",
                                    "--never-unmount",
                                    absl::StrCat("--ready-fd=", kReadyFd),
                                    absl::StrCat("--cluster=/proc/self/fd/", kConfigurationFd)};
  words.insert(words.end(), flags.begin(), flags.end());
  words.insert(words.end(), order.flags().begin(), order.flags().end());
  std::vector<char*> argv(words.size() + 1, nullptr);
  std::ranges::transform(words, argv.begin(), [](std::string& word) { return word.data(); });
  ASSIGN_OR_RETURN(const UniqueFd configuration, FileInMemory(order.configuration()));
  ASSIGN_OR_RETURN(auto ready, PipeFromChild());
  ASSIGN_OR_RETURN(auto output, PipeFromChild());

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  pid_t pid = 0;
  int error = 0;
  for (const auto& [ours, its] :
       {std::pair(output.second.get(), STDERR_FILENO), std::pair(ready.second.get(), kReadyFd),
        std::pair(configuration.get(), kConfigurationFd)}) {
    if (error == 0) error = posix_spawn_file_actions_adddup2(&actions, ours, its);
  }
  if (error == 0) error = posix_spawnp(&pid, argv[0], &actions, nullptr, argv.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) {
    return Error(ECHILD, absl::StrCat("cannot run millrace: ", Error(error).message()));
  }
  return std::unique_ptr<MountProcess>(
      new MountProcess(pid, std::move(ready.first), std::move(output.first)));
}

MountProcess::MountProcess(pid_t pid, UniqueFd ready, UniqueFd output)
    : pid_(pid),
      ready_(std::move(ready)),
      follower_([this, output = std::move(output)] { Follow(output); }) {}

MountProcess::~MountProcess() {
  Kill();
  follower_.join();
}

void MountProcess::Follow(const UniqueFd& output) {
  // Whole lines are passed on, so that those of several mounts do not mingle.
  std::string line;
  std::array<char, 4096> block{};
  for (ssize_t count = 0;
       (count = TEMP_FAILURE_RETRY(read(output.get(), block.data(), block.size()))) > 0;) {
    for (const char c : std::string_view(block.data(), count)) {
      line += c;
      if (c != '\n' && line.size() < kMaxLineBytes) continue;
      std::fwrite(line.data(), 1, line.size(), stderr);
      last_line_ = std::exchange(line, {});
    }
  }
  const std::scoped_lock lock(reaping_);
  TEMP_FAILURE_RETRY(waitpid(pid_, nullptr, 0));
  has_ended_ = true;
  has_ended_.notify_all();
}

absl::Status MountProcess::AwaitReady() {
  if (char first = 0; TEMP_FAILURE_RETRY(read(ready_.get(), &first, 1)) == 1) {
    return absl::OkStatus();
  }
  has_ended_.wait(false);
  const std::string_view why =
      absl::StripPrefix(absl::StripAsciiWhitespace(last_line_), "millrace: ");
  return Error(absl::StrContains(why, "mount option") ? EINVAL : ECHILD,
               absl::StrCat("the mount has failed: ", why));
}

void MountProcess::Kill() {
  const std::scoped_lock lock(reaping_);
  if (!has_ended_) kill(pid_, SIGKILL);
}

}  // namespace millrace::csi
