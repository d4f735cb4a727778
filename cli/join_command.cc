#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <iostream>
#include <memory>
#include <span>

#include "absl/strings/str_cat.h"
#include "cli/command.h"
#include "cli/node/join_plan.h"
#include "cli/node/service_user.h"
#include "cli/node/systemd.h"
#include "cli/terminal.h"
#include "client/cluster_status.h"
#include "common/config/format_request.h"
#include "common/error.h"
#include "common/limits.h"
#include "common/text.h"
#include "common/toml_file.h"
#include "common/unique_fd.h"

namespace millrace::cli {
namespace {

namespace fs = std::filesystem;

constexpr absl::Duration kJoinPatience = absl::Seconds(5);

struct JoinFlags {
  std::string file;
  std::optional<std::string> root;
  JoinWishes wishes;
};

absl::Status CheckJoinUsage(const JoinWishes& wishes) {
  if (!wishes.metad && wishes.drives.empty()) {
    return UsageError("say what this node is to run, with --metad DIR or --drive DIR");
  }
  if (wishes.copies && wishes.erasure) {
    return UsageError("give either --copies or --erasure, not both");
  }
  if ((wishes.copies || wishes.erasure) && !wishes.metad) {
    return UsageError("--copies and --erasure go with --metad, which makes the root directory");
  }
  if (wishes.metad_number && !wishes.metad) return UsageError("--metad-number goes with --metad");
  if (wishes.interface && wishes.drives.empty()) {
    return UsageError("--interface goes with --drive. metad's address is in the cluster's file");
  }
  return absl::OkStatus();
}

absl::StatusOr<NodeRoot> ChooseNodeRoot(const JoinFlags& flags) {
  std::error_code error;
  const fs::path path = fs::weakly_canonical(fs::absolute(flags.root.value_or("/"), error), error);
  if (error) return WithContext(Error(error.value()), "--root");
  NodeRoot root((path / "").parent_path());
  if (root.is_this_machine() && geteuid() != 0) {
    return Error(EPERM, "only root can set up this node: use sudo, or pass --root DIR");
  }
  return root;
}

absl::Status RequestFormat(const NodeRoot& root, const NodeDaemon& daemon,
                           const JoinWishes& wishes) {
  TomlFile layout;
  if (daemon.is_metad() && wishes.copies) layout.Set("copies", int64_t{*wishes.copies});
  if (daemon.is_metad() && wishes.erasure) layout.Set("erasure", wishes.erasure->ToString());
  if (daemon.seat > 0) layout.Set("standby", true);
  const fs::path dir = root / daemon.dir;
  RETURN_IF_ERROR(WriteNodeFile(
      dir / kFormatRequest,
      "# Its daemon formats this directory when it first starts.\n" + layout.ToString()));
  const std::string failure = "cannot set the mode of " + Quote(dir.native());
  return chmod(dir.c_str(), 0700) == 0 ? absl::OkStatus() : SystemError(failure);
}

// A daemon's directory is ready before its file names it, so a join that is cut short can be run
// again.
absl::Status WriteNode(const NodeRoot& root, const ClusterConfig& cluster, const JoinPlan& plan,
                       const JoinWishes& wishes) {
  std::optional<ServiceUser> user;
  if (geteuid() == 0) {
    ASSIGN_OR_RETURN(user, ServiceUser::FindOrAdd(root));
  } else {
    PrintWarning(absl::StrCat("without root the files stay yours. On the node, give ",
                              kNodeClusterFile, " and the directories to the user millrace"));
  }
  RETURN_IF_ERROR(WriteNodeFile(root / kNodeClusterFile, cluster.ToString(), 0600));
  if (user) RETURN_IF_ERROR(user->Take(root / kNodeClusterFile));
  for (const auto& [role, program] : plan.programs) {
    RETURN_IF_ERROR(InstallUnit(root, role, program));
  }
  for (const JoinPlan::Step& step : plan.steps) {
    if (step.format) RETURN_IF_ERROR(RequestFormat(root, step.daemon, wishes));
    if (user) RETURN_IF_ERROR(user->Take(root / step.daemon.dir));
    RETURN_IF_ERROR(SaveNodeDaemon(root, step.daemon));
    RETURN_IF_ERROR(EnableUnit(root, step.daemon));
  }
  return absl::OkStatus();
}

// A new target is not ready until metad answers, so without metad nothing is waited for.
absl::Status StartNodeUnits(std::span<const JoinPlan::Step> steps, bool wait) {
  RETURN_IF_ERROR(RunSystemTool("systemctl", {"daemon-reload"}));
  std::string failures;
  for (const JoinPlan::Step& step : steps) {
    const std::string unit = step.daemon.Unit();
    std::vector<std::string> words = {step.moves ? "restart" : "start", unit};
    if (!wait) words.emplace_back("--no-block");
    const absl::Status status = RunSystemTool("systemctl", std::move(words));
    if (status.ok()) continue;
    absl::StrAppend(&failures, failures.empty() ? "" : "\n", step.daemon.Name(),
                    " did not start, and `journalctl -u ", unit, "` says why: ", status.message());
    if (step.daemon.is_metad()) wait = false;
  }
  return failures.empty() ? absl::OkStatus() : Error(EIO, failures);
}

void PrintJoinPlan(const JoinPlan& plan) {
  Table rows = {{"UNIT", "ADDRESS", "DIRECTORY", "DATA"}};
  for (const JoinPlan::Step& step : plan.steps) {
    rows.push_back({step.daemon.Unit(), step.daemon.listen.ToString(), step.daemon.dir,
                    step.format ? "new" : "kept"});
  }
  std::cout << FormatTable(rows) << std::endl;
  for (const std::string& warning : plan.warnings) PrintWarning(warning);
}

absl::Status JoinCluster(const JoinFlags& flags) {
  RETURN_IF_ERROR(CheckJoinUsage(flags.wishes));
  ASSIGN_OR_RETURN(ClusterConfig cluster, ClusterConfig::Load(flags.file));
  if (cluster.key.empty()) {
    return Error(EACCES,
                 Quote(flags.file) + " has no key: join needs the file from `millrace init`");
  }
  cluster.token.clear();
  ASSIGN_OR_RETURN(const NodeRoot root, ChooseNodeRoot(flags));
  // Two at once would choose the same names.
  const UniqueFd lock(open((root / "/etc").c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (lock) flock(lock.get(), LOCK_EX);
  ASSIGN_OR_RETURN(const JoinPlan plan, JoinPlan::Make(root, cluster, flags.wishes));

  const bool starts = !flags.root && SystemdRuns();
  absl::Status contact;
  if (starts && !flags.wishes.metad) contact = FetchClusterStatus(cluster, kJoinPatience).status();
  if (ErrnoOf(contact) == EACCES) return contact;

  RETURN_IF_ERROR(WriteNode(root, cluster, plan, flags.wishes));
  PrintJoinPlan(plan);
  if (!starts) {
    std::cout << (flags.root ? "The files are under " + Printable(root.path().native())
                             : "systemd does not run here")
              << ", so nothing was started. Without systemd, run these as the user millrace:\n\n";
    for (const JoinPlan::Step& step : plan.steps) {
      const std::string role = step.daemon.role();
      std::cout << "  " << ShellWord(plan.programs.at(role).value_or("millrace-" + role).native())
                << " --config " << step.daemon.ConfigPath().native() << "\n";
    }
    return absl::OkStatus();
  }
  // One of several metads is ready as a standby, which says nothing of a leader.
  if (flags.wishes.metad && !cluster.etcd.urls.empty()) {
    RETURN_IF_ERROR(StartNodeUnits(std::span(plan.steps).first(1), /*wait=*/true));
    contact = FetchClusterStatus(cluster, kJoinPatience).status();
  }
  RETURN_IF_ERROR(StartNodeUnits(plan.steps, /*wait=*/contact.ok()));
  if (!contact.ok()) PrintWarning(contact.message());
  std::cout << (contact.ok() ? "They serve" : "They join once metad answers")
            << ", and start at boot. To see the cluster:\n\n"
            << "  millrace status --cluster " << kNodeClusterFile << "\n";
  return absl::OkStatus();
}

}  // namespace

Command JoinCommand() {
  const auto flags = std::make_shared<JoinFlags>();
  JoinWishes& wishes = flags->wishes;
  return {
      .name = "join",
      .summary = "Set up this node's daemons under systemd, and start them",
      .details =
          "A directory must be missing or empty, or hold this cluster's data. Run again, it\n"
          "adds drives, and the others keep their names and ports.",
      .example =
          "millrace join cluster.toml --metad /mnt/ssd/metad --drive /mnt/nvme0\n"
          "millrace join cluster.toml --drive /mnt/nvme0 --drive /mnt/nvme1 --interface ib0",
      .parameters =
          {
              {"FILE", "The cluster's file, from `millrace init`", Required{&flags->file}},
              {"--metad DIR", "Run metad here, with its data in DIR", Text{&wishes.metad}},
              {"--metad-number N",
               "Its place in the file's list, from 0 (default: the one with an address of this "
               "machine)",
               Number{&wishes.metad_number, 0, UINT8_MAX}},
              {"--drive DIR", "Run a target on DIR. Give it once for each drive",
               Repeated{&wishes.drives}},
              {"--interface NIC",
               "The name or address on which these drives serve (default: that of the node's "
               "other drives, an RDMA card, or the way to metad)",
               Text{&wishes.interface}},
              {"--copies N", "With --metad: copies in the root directory's layout (default: 2)",
               Number{&wishes.copies, 1, kMaxCopies}},
              {"--erasure K+M", "With --metad: K data and M parity shards, instead of copies",
               Erasure{&wishes.erasure}},
              {"--root DIR", "Write the files under DIR instead of /, and start nothing",
               Text{&flags->root}},
          },
      .run = [flags](const std::string&) { return JoinCluster(*flags); },
  };
}

}  // namespace millrace::cli
