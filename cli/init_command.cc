#include <algorithm>
#include <memory>

#include "absl/strings/str_cat.h"
#include "cli/command.h"
#include "cli/secret_output.h"
#include "common/cluster_config.h"
#include "common/error.h"
#include "common/text.h"

namespace millrace::cli {
namespace {

constexpr uint16_t kDefaultMetadPort = 7700;

struct InitFlags {
  std::vector<std::string> metads;
  std::vector<std::string> etcd;
};

absl::StatusOr<HostPort> ParseMetadAddress(const std::string& typed) {
  std::string text = typed;
  if (std::ranges::count(text, ':') > 1 && !text.starts_with('[')) text = "[" + text + "]";
  if (text.ends_with(']') || text.find(':') == std::string::npos) {
    absl::StrAppend(&text, ":", kDefaultMetadPort);
  }
  absl::StatusOr<HostPort> address = HostPort::Parse(text);
  if (!address.ok() || address->port == 0) {
    return UsageError("--metad takes HOST or HOST:PORT, as in 10.0.0.1:7700, not " + Quote(typed));
  }
  if (address->host == "0.0.0.0" || address->host == "::") {
    return UsageError("--metad needs the one address by which other nodes reach metad's");
  }
  return address;
}

absl::Status InitCluster(const InitFlags& flags) {
  if (flags.metads.empty()) return UsageError("say where metad is to run, with --metad HOST");
  if (flags.metads.size() > 1) return Error(ENOTSUP, "several metads are not supported yet");
  if (!flags.etcd.empty()) return Error(ENOTSUP, "--etcd is not supported yet");
  ASSIGN_OR_RETURN(const HostPort metad, ParseMetadAddress(flags.metads.front()));
  ASSIGN_OR_RETURN(const ClusterConfig config, ClusterConfig::New({metad}));
  PrintSecret(
      "# A Millrace cluster, with its key. Keep this file secret, and keep a copy: the data "
      "cannot\n"
      "# be served without it. Clients get files of their own from `millrace token create`.\n" +
      config.ToString());
  return absl::OkStatus();
}

}  // namespace

Command InitCommand() {
  const auto flags = std::make_shared<InitFlags>();
  return {
      .name = "init",
      .summary = "Print a new cluster's file, with its key",
      .details = "It starts nothing. Give the file to `millrace join` on each storage node.",
      .example = "millrace init --metad 10.0.0.1 >cluster.toml",
      .parameters = {{"--metad HOST", "Where metad is to run: HOST, or HOST:PORT (default: 7700)",
                      Words{&flags->metads}},
                     {"--etcd URL", "", Words{&flags->etcd}}},
      .run = [flags](const std::string&) { return InitCluster(*flags); },
  };
}

}  // namespace millrace::cli
