#include <iostream>
#include <memory>

#include "cli/command.h"
#include "cli/terminal.h"
#include "client/admin/administrator.h"
#include "common/error.h"
#include "common/text.h"

namespace millrace::cli {
namespace {

constexpr absl::Duration kDefaultPause = absl::Minutes(30);

struct NodeFlags {
  std::string host;
  std::optional<absl::Duration> period;
  bool force = false;
};

absl::Status SendPause(const NodeFlags& flags, absl::Duration period, const std::string& cluster) {
  ASSIGN_OR_RETURN(const ClusterConfig config, ClusterConfig::Load(cluster));
  proto::AdminRequest request;
  proto::PauseHost& call = *request.mutable_pause_host();
  call.set_host(flags.host);
  call.set_seconds(absl::ToInt64Seconds(absl::Ceil(period, absl::Seconds(1))));
  call.set_force(flags.force);
  ASSIGN_OR_RETURN(const proto::AdminReply reply, admin::Administrator(config).Ask(request));
  for (const std::string& warning : reply.warnings()) PrintWarning(warning);
  return absl::OkStatus();
}

absl::Status PauseNode(const NodeFlags& flags, const std::string& cluster) {
  const absl::Duration period = flags.period.value_or(kDefaultPause);
  if (period == absl::ZeroDuration()) {
    return UsageError("--for must be more than 0: to end a pause, run `millrace node resume`");
  }
  RETURN_IF_ERROR(SendPause(flags, period, cluster));
  std::cout << Printable(flags.host) << " is paused: for " << millrace::FormatDuration(period)
            << ", its silence starts no repair. When it is back:\n\n"
            << "  millrace node resume " << ShellWord(flags.host) << "\n";
  return absl::OkStatus();
}

absl::Status ResumeNode(const NodeFlags& flags, const std::string& cluster) {
  RETURN_IF_ERROR(SendPause(flags, absl::ZeroDuration(), cluster));
  std::cout << Printable(flags.host) << " is no longer paused.\n";
  return absl::OkStatus();
}

}  // namespace

Command NodeCommand() {
  const auto flags = std::make_shared<NodeFlags>();
  const Parameter host = {"HOST", "As `millrace target list` shows it", Required{&flags->host}};
  const Command pause = {
      .name = "pause",
      .summary = "Let a host be away for a while without starting a repair",
      .details = "It refuses if some data cannot be read without the host.",
      .example = "millrace node pause storage-3 --for 1h",
      .parameters = {host,
                     {"--for T", "How long, such as 90s or 2h (default: 30m)",
                      Period{&flags->period}},
                     {"--force", "Even if reads will have to wait for the host",
                      Switch{&flags->force}}},
      .run = [flags](const std::string& cluster) { return PauseNode(*flags, cluster); },
  };
  const Command resume = {
      .name = "resume",
      .summary = "End a pause",
      .example = "millrace node resume storage-3",
      .parameters = {host},
      .run = [flags](const std::string& cluster) { return ResumeNode(*flags, cluster); },
  };
  return {
      .name = "node",
      .summary = "Prepare for a planned reboot",
      .example = "millrace node pause storage-3 && ssh storage-3 reboot",
      .subcommands = {pause, resume},
  };
}

}  // namespace millrace::cli
