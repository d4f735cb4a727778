#include <CLI/CLI.hpp>
#include <filesystem>
#include <iostream>
#include <string>
#include <vector>

#include "absl/strings/strip.h"
#include "client/admin/secret_output.h"
#include "common/cluster_config.h"
#include "common/daemon.h"
#include "common/error.h"
#include "common/flags.h"
#include "common/text.h"
#include "common/version.h"
#include "csi/controller/controller.h"
#include "csi/mounter/mounter.h"
#include "csi/node/node.h"
#include "csi/node_key.h"
#include "csi/socket.h"

namespace millrace::csi {
namespace {

constexpr int kFailure = 1;
constexpr int kWrongUsage = 2;
constexpr size_t kMaxRootLength = 128;  // A token is named by a path under it.

struct Flags {
  std::filesystem::path socket;
  std::string cluster;
  std::string root = "/kubernetes";
  LogOptions log;
  NodeOptions node;
  std::vector<std::string> mount_flags;
};

absl::StatusOr<std::filesystem::path> ParseSocket(std::string_view text) {
  const std::filesystem::path path = absl::StripPrefix(text, "unix://");
  if (path.is_absolute()) return path;
  return Error(EINVAL, Quote(text) + " is neither an absolute path nor unix:///PATH");
}

absl::StatusOr<std::string> ParseRoot(std::string_view text) {
  const std::filesystem::path root =
      (std::filesystem::path(text) / "").lexically_normal().parent_path();
  if (!root.is_absolute() || root == "/" || root.native().size() > kMaxRootLength) {
    return Error(EINVAL, Quote(text) + " is not a short path below the root, such as /kubernetes");
  }
  return root.native();
}

void AddCommands(CLI::App& app, Flags& flags) {
  CLI::App* const controller = app.add_subcommand("controller", "Make volumes and snapshots");
  CLI::App* const node = app.add_subcommand("node", "Answer this node's kubelet");
  CLI::App* const mounter = app.add_subcommand("mounter", "Serve this node's mounts");
  CLI::App* const probe = app.add_subcommand("probe", "Exit with 0 if one of those three answers");
  CLI::App* const node_key = app.add_subcommand("node-key", "Print the file that nodes need");
  for (CLI::App* const command : {controller, node, mounter, probe}) {
    AddParsed(*command, "--socket", flags.socket, ParseSocket, "Where it serves")
        ->type_name("PATH")
        ->envname("CSI_ENDPOINT")
        ->required();
  }
  for (CLI::App* const command : {controller, node, mounter}) {
    AddParsed(*command, "--log-format", flags.log.format, ParseLogFormat,
              "text or json (default: text)")
        ->type_name("FORMAT");
  }
  for (CLI::App* const command : {controller, node_key}) {
    command->add_option("--cluster", flags.cluster, "The cluster's file, with its key")
        ->type_name("FILE");
  }
  AddParsed(*controller, "--root", flags.root, ParseRoot,
            "The cluster's directory for the volumes (default: /kubernetes)")
      ->type_name("DIR");
  node->add_option("--name", flags.node.name, "The node's name")->type_name("NAME")->required();
  node->add_option("--key", flags.node.key_file, "What `node-key` has printed")
      ->type_name("FILE")
      ->required();
  node->add_option("--mounter", flags.node.mounter, "The mounter's socket")
      ->type_name("PATH")
      ->required();
  mounter->add_option("FLAGS", flags.mount_flags, "After --, flags for each `millrace mount`");
}

absl::Status PrintNodeKey(const std::string& cluster_name) {
  ASSIGN_OR_RETURN(const ClusterConfig cluster, ClusterConfig::Load(cluster_name));
  ASSIGN_OR_RETURN(const NodeKey key, NodeKey::DeriveFrom(cluster));
  admin::PrintSecret("# Opens the tokens in PersistentVolumes. Keep this file secret.\n" +
                     key.ToString());
  return absl::OkStatus();
}

absl::Status Run(const std::string& command, const Flags& flags) {
  if (command == "node-key") return PrintNodeKey(flags.cluster);
  if (command == "probe") return Probe(flags.socket);
  RETURN_IF_ERROR(InitDaemon("csi-" + command, flags.log));
  if (command == "node") return ServeNode(flags.socket, flags.node);
  if (command == "mounter") return ServeMounter(flags.socket, flags.mount_flags);
  ASSIGN_OR_RETURN(const ClusterConfig cluster, ClusterConfig::Load(flags.cluster));
  return ServeController(flags.socket, cluster, flags.root);
}

int Main(int argc, char** argv) {
  Flags flags;
  CLI::App app("Gives Kubernetes volumes in a Millrace cluster.", "millrace-csi");
  app.footer("Example:\n  millrace-csi node-key --cluster cluster.toml >node.toml");
  app.set_version_flag("--version", "millrace-csi " + std::string(kVersion));
  app.require_subcommand(1);
  AddCommands(app, flags);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kWrongUsage;
  }
  const absl::Status status = Run(app.get_subcommands().front()->get_name(), flags);
  if (!status.ok()) std::cerr << "millrace-csi: " << status.message() << '\n';
  return status.ok() ? 0 : kFailure;
}

}  // namespace
}  // namespace millrace::csi

int main(int argc, char** argv) { return millrace::csi::Main(argc, argv); }
