#include <iostream>
#include <memory>

#include "absl/strings/str_join.h"
#include "cli/command.h"
#include "cli/local/cluster_start.h"
#include "cli/terminal.h"
#include "common/error.h"
#include "common/limits.h"

namespace millrace::cli {
namespace {

struct UpFlags {
  std::string dir;
  ClusterWishes wishes;
};

absl::Status Up(const UpFlags& flags) {
  if (flags.wishes.erasure && flags.wishes.copies) {
    return UsageError("give either --copies or --erasure, not both");
  }
  ASSIGN_OR_RETURN(const StartedCluster cluster, StartCluster(flags.dir, flags.wishes));

  for (const std::string& note : cluster.notes) std::cout << Printable(note) << "\n";
  std::cout << (cluster.started.empty() ? "Every daemon was already running"
                                        : "Started " + absl::StrJoin(cluster.started, ", "))
            << ".\nThe cluster is up, with " << Count(cluster.record.targets(), "target") << " on "
            << Printable(cluster.provider) << ". To use it:\n\n"
            << "  export MILLRACE_CLUSTER=" << ShellWord(cluster.path.native()) << "\n"
            << "  millrace mount MOUNTPOINT\n";
  return absl::OkStatus();
}

}  // namespace

Command UpCommand() {
  const auto flags = std::make_shared<UpFlags>();
  ClusterWishes& wishes = flags->wishes;
  return {
      .name = "up",
      .summary = "Start a cluster on this machine, in the background",
      .details =
          "Run again, it starts whichever daemons are not running, with their data and at\n"
          "their old addresses. It keeps earlier settings, and can add targets and metads,\n"
          "or change the capacity. A target whose directory is gone counts as a replaced\n"
          "drive: it is removed, and an empty one takes its place.",
      .example = "millrace up ~/cluster --targets 4 --capacity 100G",
      .parameters =
          {
              {"DIR", "Where the cluster keeps its data and logs", Required{&flags->dir}},
              {"--targets N", "How many targets (default: 3, or K+M)",
               Number{&wishes.targets, 1, kMaxLocalTargets}},
              {"--copies N", "Copies of each chunk (default: 2, or 1 with one target)",
               Number{&wishes.copies, 1, kMaxCopies}},
              {"--erasure K+M", "K data and M parity shards, instead of copies",
               Erasure{&wishes.erasure}},
              {"--repair-delay T",
               "How long a target may be silent before repair starts (default: 10m)",
               Period{&wishes.repair_delay}},
              {"--capacity SIZE", "Of each target (default: all free space)",
               Size{&wishes.capacity_bytes}},
              {"--provider P", "auto, tcp, verbs or efa (default: auto)",
               Text{&wishes.provider, {"auto", "tcp", "verbs", "efa"}}},
              {"--listen HOST", "This machine's address (default: 127.0.0.1)",
               Text{&wishes.listen}},
              {"--insecure", "Make a cluster without tokens or TLS, which serves anybody",
               Switch{&wishes.insecure}},
              {"--metads N", "How many metads. Several share an etcd, and fail over (default: 1)",
               Number{&wishes.metads, 1, kMaxLocalMetads}},
          },
      .run = [flags](const std::string&) { return Up(*flags); },
  };
}

}  // namespace millrace::cli
