#include <spdlog/spdlog.h>

#include <CLI/CLI.hpp>
#include <iostream>

#include "common/cluster_config.h"
#include "common/config/config_file.h"
#include "common/config/format_request.h"
#include "common/daemon.h"
#include "common/error.h"
#include "common/flags.h"
#include "common/limits.h"
#include "common/monitoring/flags.h"
#include "common/text.h"
#include "common/toml_file.h"
#include "common/version.h"
#include "metad/server.h"

namespace millrace::metad {
namespace {

constexpr int kFailure = 1;
constexpr int kWrongUsage = 2;

void AddSeconds(CLI::App& app, const std::string& flag, absl::Duration& value,
                const std::string& help) {
  app.add_option_function<double>(
         flag, [&value](double seconds) { value = absl::Seconds(seconds); }, help)
      ->type_name("SECONDS")
      ->check(CLI::Range(0.01, 3600.0).description(""))
      ->default_str(std::to_string(absl::ToInt64Seconds(value)));
}

void AddOptions(CLI::App& app, ServerOptions& options) {
  app.add_option("--dir", options.dir, "Where the metadata lies")->type_name("DIR")->required();
  AddParsed(app, "--listen", options.listen, HostPort::Parse, "The address to serve on")
      ->type_name("HOST:PORT");
  CLI::Option* const format =
      app.add_flag("--format", options.format, "Format DIR if it is missing or empty");
  app.add_option("--copies", options.copies, "Copies in the root's layout, when formatting")
      ->type_name("N")
      ->check(CLI::Range(1U, kMaxCopies).description(""))
      ->capture_default_str()
      ->needs(format);
  AddParsed(app, "--erasure", options.erasure, ErasureCode::Parse,
            "An erasure code in place of the copies")
      ->type_name("K+M")
      ->needs(format)
      ->excludes("--copies");
  AddParsed(app, "--repair-delay", options.repair_delay, ParseDuration,
            "How long a target may be silent before its data is copied anew (default: 10m)")
      ->type_name("T");
  app.add_option("--cluster-id", options.cluster, "The cluster that DIR must belong to")
      ->type_name("ID");
  app.add_option("--name", options.name, "Its name in logs and in `millrace status`")
      ->type_name("NAME")
      ->capture_default_str();
  app.add_flag("--owned-by-root", options.owned_by_root,
               "When formatting, give the root directory to root, and not to this user")
      ->needs(format);
  app.add_flag("--standby", options.standby,
               "When formatting, make no root directory, and copy the leader's files")
      ->needs(format);
  AddParsed(app, "--cache-size", options.cache_bytes, ParseSize,
            "Memory for metadata, at least 16M (default: an eighth of the machine's)")
      ->type_name("SIZE");
  AddSeconds(app, "--lease", options.lease, "How long a silent client may hold others up");
  AddSeconds(app, "--client-timeout", options.client_timeout,
             "How long a silent client keeps its locks and open files");
}

absl::Status TakeCluster(const std::string& file, bool insecure, bool is_named,
                         ServerOptions& options) {
  ClusterConfig cluster;
  if (!file.empty()) {
    ASSIGN_OR_RETURN(cluster, ClusterConfig::Load(file));
    options.cluster = cluster.id;
  }
  RETURN_IF_ERROR(CheckFitForDaemon(cluster, insecure));
  if (!cluster.etcd.urls.empty()) options.group = cluster;
  if (cluster.metads.size() > 1 && !options.group) {
    return Error(EINVAL, "several metads need etcd, and the cluster's file names none");
  }
  if (cluster.metads.size() > 1 && !is_named) {
    return Error(EINVAL, "each of several metads needs a --name of its own");
  }
  if (insecure) return absl::OkStatus();
  ASSIGN_OR_RETURN(options.key, cluster.Key());
  return absl::OkStatus();
}

absl::Status TakeFormatRequest(ServerOptions& options) {
  if (options.format || !HasFormatRequest(options.dir)) return absl::OkStatus();
  ASSIGN_OR_RETURN(const TomlFile request, TomlFile::Load(options.dir / kFormatRequest));
  RETURN_IF_ERROR(request.AllowOnly({"copies", "erasure", "standby"}));
  options.format = options.owned_by_root = true;
  if (request.Has("standby")) {
    ASSIGN_OR_RETURN(options.standby, request.Get<bool>("standby"));
  }
  if (request.Has("copies")) {
    ASSIGN_OR_RETURN(options.copies, request.Get<int64_t>("copies"));
  }
  if (request.Has("erasure")) {
    ASSIGN_OR_RETURN(const std::string code, request.Get<std::string>("erasure"));
    ASSIGN_OR_RETURN(options.erasure, ErasureCode::Parse(code));
  }
  return absl::OkStatus();
}

int ExitStatus(const absl::Status& status) {
  if (!status.ok()) std::cerr << "millrace-metad: " << status.message() << '\n';
  return status.ok() ? 0 : kFailure;
}

absl::Status Serve(ServerOptions& options, const monitoring::Address& metrics, int ready_fd) {
  ASSIGN_OR_RETURN(monitoring::Endpoint* const endpoint,
                   monitoring::Endpoint::Listen(metrics, "metad"));
  options.metrics = endpoint->address();
  ASSIGN_OR_RETURN(const std::unique_ptr<Server> server, Server::Start(options));
  spdlog::info("serving cluster {} on {}, from {}", server->cluster(), server->address().ToString(),
               Quote(options.dir.native()));
  const auto attachment = endpoint->Attach(*server);
  ReportReady(ready_fd);
  AwaitStopSignal();
  return absl::OkStatus();
}

int Main(int argc, char** argv) {
  ServerOptions options;
  int ready_fd = -1;
  CLI::App app("Serves the names, attributes and extents of a Millrace cluster.", "millrace-metad");
  app.set_version_flag("--version", "millrace-metad " + std::string(kVersion));
  app.footer(
      "Example:\n  millrace-metad --dir metad --cluster cluster.toml --listen 10.0.0.1:7700 "
      "--format");
  AddOptions(app, options);
  monitoring::Flags monitoring;
  monitoring.AddTo(app);
  app.add_option("--ready-fd", ready_fd, "Write a line to this descriptor once it serves")
      ->type_name("N");
  std::string cluster;
  bool insecure = false;
  app.add_option("--cluster", cluster, "The cluster's file, with its key")
      ->type_name("FILE")
      ->excludes("--cluster-id");
  app.add_flag("--insecure", insecure, "Serve anybody, in a cluster that has no key");
  std::string backup;
  app.add_option("--restore", backup, "Fill a missing or empty DIR from this backup, and exit")
      ->type_name("FILE")
      ->excludes("--format");
  for (const char* once : {"--format", "--copies", "--erasure", "--owned-by-root", "--standby",
                           "--ready-fd", "--restore"}) {
    app.get_option(once)->configurable(false);
  }
  try {
    ConfigFile::ParseWithFlags(app, argc, argv);
    if (backup.empty() && app.count("--listen") == 0) throw CLI::RequiredError("--listen");
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kWrongUsage;
  }

  if (!backup.empty()) return ExitStatus(RestoreBackup(backup, options));
  absl::Status status = InitDaemon(options.name, monitoring.log);
  if (status.ok()) status = TakeCluster(cluster, insecure, app.count("--name") > 0, options);
  if (status.ok()) status = TakeFormatRequest(options);
  return ExitStatus(status.ok() ? Serve(options, monitoring.metrics, ready_fd) : status);
}

}  // namespace
}  // namespace millrace::metad

int main(int argc, char** argv) {
  try {
    return millrace::metad::Main(argc, argv);
  } catch (const std::exception& error) {
    std::cerr << "millrace-metad: " << error.what() << '\n';
    return millrace::metad::kFailure;
  }
}
