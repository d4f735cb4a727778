#include <spdlog/spdlog.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <array>
#include <csignal>
#include <iostream>
#include <string>

#include "common/config/config_file.h"
#include "common/config/format_request.h"
#include "common/config/spelling.h"
#include "common/daemon.h"
#include "common/error.h"
#include "common/flags.h"
#include "common/monitoring/flags.h"
#include "common/text.h"
#include "common/version.h"
#include "stored/server.h"

namespace millrace::stored {
namespace {

constexpr int kFailure = 1;
constexpr int kWrongUsage = 2;

struct Flags {
  ServerOptions server;
  monitoring::Flags monitoring;
  std::string cluster;
  bool insecure = false;
  int ready_fd = -1;
};

absl::StatusOr<uint64_t> ParseCapacity(std::string_view text) {
  ASSIGN_OR_RETURN(const uint64_t bytes, ParseSize(text));
  if (bytes == 0) return Error(EINVAL, "a target needs some room; for no limit, leave it out");
  return bytes;
}

absl::StatusOr<uint64_t> ParseRate(std::string_view text) {
  ASSIGN_OR_RETURN(const uint64_t bytes, ParseSize(text));
  if (bytes < 64 * kKiB || bytes > 1024 * kGiB) return Error(EINVAL, "the rate is from 64K to 1T");
  return bytes;
}

absl::StatusOr<std::string> ParseProvider(std::string_view text) {
  constexpr std::array kProviders = {"auto", "tcp", "verbs", "efa"};
  if (std::ranges::count(kProviders, text) != 0) return std::string(text);
  return Error(EINVAL, Quote(text) + " is not one of auto, tcp, verbs, efa" +
                           SuggestSpelling(text, kProviders));
}

void Describe(CLI::App& app, Flags& flags) {
  ServerOptions& server = flags.server;
  app.set_version_flag("--version", "millrace-stored " + std::string(kVersion));
  app.footer(
      "Example:\n"
      "millrace-stored --dir d0 --cluster cluster.toml --listen 127.0.0.1:7710 --format");
  app.add_option("--dir", server.dir, "Where the chunks are kept")->required()->type_name("DIR");
  app.add_option("--cluster", flags.cluster,
                 "The cluster's file, or the directory of `millrace up`")
      ->envname("MILLRACE_CLUSTER")
      ->required()
      ->type_name("FILE_OR_DIR");
  AddParsed(app, "--listen", server.listen, HostPort::Parse, "Where clients reach this target")
      ->required()
      ->type_name("HOST:PORT");
  app.add_flag("--format", server.format, "Format the directory if it is missing or empty");
  AddParsed(app, "--capacity", server.capacity_bytes, ParseCapacity,
            "Store at most this much (default: what the file system has)")
      ->type_name("SIZE");
  AddParsed(app, "--provider", server.provider, ParseProvider,
            "auto, tcp, verbs or efa (default: auto, which prefers RDMA)")
      ->type_name("P");
  app.add_option("--name", server.name, "The name in `millrace status` (default: the directory's)");
  app.add_option("--host", server.host, "The failure domain (default: this machine's name)");
  AddParsed(app, "--cache-size", server.cache_bytes, ParseSize,
            "Memory for hot chunks (default: 64M)")
      ->type_name("SIZE");
  app.add_option("--workers", server.workers,
                 "Threads that serve clients (default: one to each eight cores)")
      ->type_name("N")
      ->check(CLI::Range(1, 16).description(""));
  AddParsed(app, "--scrub-rate", server.scrub_bytes_per_second, ParseRate,
            "How much to verify each second during a scrub (default: 16M)")
      ->type_name("SIZE");
  flags.monitoring.AddTo(app);
  app.add_flag("--insecure", flags.insecure, "Serve anybody, in a cluster that has no key");
  app.add_flag(
      "--trust-metad", server.trust_metad,
      "Delete again after metad's journal went back. Chunks that it does not know are lost");
  app.add_option("--ready-fd", flags.ready_fd, "Write a line to this descriptor once serving");
  for (const char* once : {"--format", "--trust-metad", "--ready-fd"}) {
    app.get_option(once)->configurable(false);
  }
}

bool StopSignalIsPending() {
  sigset_t pending;
  sigpending(&pending);
  return sigismember(&pending, SIGTERM) == 1 || sigismember(&pending, SIGINT) == 1;
}

absl::Status Serve(Flags& flags) {
  ServerOptions& options = flags.server;
  RETURN_IF_ERROR(InitDaemon(options.name.empty() ? "stored" : options.name, flags.monitoring.log));
  ASSIGN_OR_RETURN(options.cluster, ClusterConfig::Load(flags.cluster));
  RETURN_IF_ERROR(CheckFitForDaemon(options.cluster, flags.insecure));
  options.format |= HasFormatRequest(options.dir);
  options.give_up = StopSignalIsPending;
  ASSIGN_OR_RETURN(monitoring::Endpoint* const endpoint,
                   monitoring::Endpoint::Listen(flags.monitoring.metrics, "stored"));
  options.metrics = endpoint->address();
  const absl::StatusOr<std::unique_ptr<Server>> server = Server::Start(options);
  if (!server.ok())
    return ErrnoOf(server.status()) == ECANCELED ? absl::OkStatus() : server.status();

  const fabric::Address& address = (*server)->address();
  spdlog::info("target {} serves {} at {} over {}, and holds {}", (*server)->target(),
               Quote(options.dir.native()), HostPort{address.host, address.port}.ToString(),
               address.provider, FormatSize((*server)->used_bytes()));
  const auto attachment = endpoint->Attach(**server);
  ReportReady(flags.ready_fd);
  AwaitStopSignal();
  return absl::OkStatus();
}

int Main(int argc, char** argv) {
  Flags flags;
  CLI::App app("Keeps one drive's share of a Millrace cluster's data.", "millrace-stored");
  Describe(app, flags);
  try {
    ConfigFile::ParseWithFlags(app, argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kWrongUsage;
  }
  const absl::Status status = Serve(flags);
  if (!status.ok()) std::cerr << "millrace-stored: " << status.message() << '\n';
  return status.ok() ? 0 : kFailure;
}

}  // namespace
}  // namespace millrace::stored

// NOLINTNEXTLINE(bugprone-exception-escape): only running out of memory throws.
int main(int argc, char** argv) { return millrace::stored::Main(argc, argv); }
