#include "cli/mount_helper.h"

#include <getopt.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <filesystem>
#include <iostream>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "cli/command_line.h"
#include "cli/local/mount_table.h"
#include "cli/terminal.h"
#include "common/cluster_config.h"
#include "common/error.h"

namespace millrace::cli {
namespace {

constexpr int kHelperMisused = 1;
constexpr int kHelperFailed = 32;

constexpr std::string_view kHelperUsage =
    R"(Usage: mount.millrace CLUSTER MOUNTPOINT [-fnsv] [-o OPTIONS]

mount(8) runs this for the type millrace. CLUSTER is a client configuration file.
OPTIONS are ro, subdir=PATH, cache_dir=D, cache_size=SIZE, metrics=HOST:PORT,
log_format=FORMAT, log_file=FILE, and those of `millrace mount -o`.

Example, in /etc/fstab:
  /etc/millrace/client.toml /mnt/data millrace _netdev,nofail 0 0
)";

// For mount(8) and systemd, or about times of access, which a mount never keeps.
constexpr auto kIdleOptions = std::to_array<std::string_view>(
    {"",          "defaults",   "auto",        "noauto",        "_netdev",
     "nofail",    "user",       "users",       "nouser",        "owner",
     "group",     "comment",    "atime",       "diratime",      "nodiratime",
     "relatime",  "norelatime", "strictatime", "nostrictatime", "lazytime",
     "nolazytime"});

// Each stands for the flag of the same name.
constexpr auto kFlagOptions = std::to_array<std::string_view>(
    {"cache_dir", "cache_size", "metrics", "log_format", "log_file"});

// What -s lets through.
constexpr auto kKnownOptions = std::to_array<std::string_view>(
    {"timeout",    "write_behind", "read_ahead", "metadata_cache", "epoch",       "no_epoch",
     "suid",       "nosuid",       "dev",        "nodev",          "exec",        "noexec",
     "sync",       "async",        "dirsync",    "noatime",        "nosymfollow", "allow_other",
     "allow_root", "fsname",       "context",    "fscontext",      "defcontext",  "rootcontext"});

struct HelperCall {
  std::string cluster;
  std::string mountpoint;
  std::vector<std::string> options;
  bool fake = false;
  bool sloppy = false;
  bool verbose = false;
  bool help = false;
};

absl::StatusOr<HelperCall> ParseHelperCall(int argc, char** argv) {
  constexpr std::array<option, 2> kLong = {{{"help", no_argument, nullptr, 'h'}, {}}};
  HelperCall call;
  std::vector<std::string> operands;
  opterr = 0;
  for (int letter = 0;
       (letter = getopt_long(argc, argv, "-fhnrsvwo:t:N:", kLong.data(), nullptr)) >= 0;) {
    if (letter == '?') return UsageError("an option is unknown, or lacks its value");
    if (letter == 'N') return UsageError("-N is not supported: run mount under nsenter");
    if (letter == 1) operands.emplace_back(optarg);
    if (letter == 'r' || letter == 'w') call.options.emplace_back(letter == 'r' ? "ro" : "rw");
    if (letter == 'o') {
      for (const std::string_view word : absl::StrSplit(optarg, ','))
        call.options.emplace_back(word);
    }
    call.fake |= letter == 'f';
    call.sloppy |= letter == 's';
    call.verbose |= letter == 'v';
    call.help |= letter == 'h';
  }
  if (call.help) return call;
  operands.insert(operands.end(), argv + optind, argv + argc);
  if (operands.size() != 2 || operands[0].empty()) {
    return UsageError("name a cluster and a mountpoint");
  }
  if (std::ranges::count(call.options, "remount") != 0) {
    return UsageError("a mount's options cannot change: unmount it, and mount it again");
  }
  call.cluster = operands[0];
  call.mountpoint = operands[1];
  return call;
}

std::vector<std::string> MountCommandLine(const HelperCall& call) {
  std::vector<std::string> words = {"millrace", "mount", "--cluster=" + call.cluster};
  // `mount -a` knows a line's mount by its source.
  if (call.cluster.find_first_of(",\\") == std::string::npos) {
    words.push_back("-ofsname=" + call.cluster);
  }
  bool read_only = false;
  std::optional<std::string> subdir;
  for (const std::string& word : call.options) {
    const std::string key = word.substr(0, word.find('='));
    const bool idle = std::ranges::count(kIdleOptions, key) != 0 || key.starts_with("x-") ||
                      key.starts_with("X-");
    if (word == "ro" || word == "rw") {
      read_only = word == "ro";
    } else if (key == "subdir") {
      subdir = word.substr(std::min(word.size(), key.size() + 1));
    } else if (std::ranges::count(kFlagOptions, key) != 0) {
      words.insert(words.end(), {"--" + absl::StrReplaceAll(key, {{"_", "-"}}),
                                 word.substr(std::min(word.size(), key.size() + 1))});
    } else if (!idle && (!call.sloppy || std::ranges::count(kKnownOptions, key) != 0)) {
      words.push_back("-o" + word);
    }
  }
  if (read_only) words.emplace_back("--read-only");
  if (subdir) words.insert(words.end(), {"--subdir", *subdir});
  words.push_back(call.mountpoint.starts_with('-') ? "./" + call.mountpoint : call.mountpoint);
  return words;
}

int PretendToMount(const HelperCall& call) {
  absl::Status status = ClusterConfig::Load(call.cluster).status();
  status.Update(ResolveMountpoint(call.mountpoint).status());
  if (status.ok()) return 0;
  std::cerr << "millrace: " << Printable(status.message()) << "\n";
  return kHelperFailed;
}

}  // namespace

bool IsMountHelper(std::string_view program_path) {
  const std::string name = std::filesystem::path(program_path).filename();
  return name == "mount.millrace" || name == "mount.fuse.millrace";
}

int RunMountHelper(const Command& program, int argc, char** argv) {
  const absl::StatusOr<HelperCall> call = ParseHelperCall(argc, argv);
  if (!call.ok()) {
    std::cerr << "mount.millrace: " << call.status().message() << "\n" << kHelperUsage;
    return kHelperMisused;
  }
  if (call->help) {
    std::cout << kHelperUsage;
    return 0;
  }
  std::vector<std::string> words = MountCommandLine(*call);
  if (call->verbose) {
    const auto spell = [](std::string* out, const std::string& word) { *out += ShellWord(word); };
    std::cout << absl::StrJoin(words, " ", spell) << std::endl;
  }
  if (call->fake) return PretendToMount(*call);

  // At boot there is no home, so the machine's mounts log to /var/log/millrace.
  if (geteuid() == 0) setenv("XDG_STATE_HOME", "/var/log", /*replace=*/0);
  std::vector<char*> arguments;
  for (std::string& word : words) arguments.push_back(word.data());
  const int status = RunCommandLine(program, std::ssize(arguments), arguments.data());
  if (status == 0) return 0;
  return status == 2 ? kHelperMisused : kHelperFailed;
}

}  // namespace millrace::cli
