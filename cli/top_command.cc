#include <cstdlib>
#include <future>
#include <iostream>
#include <memory>

#include "cli/cluster_holding.h"
#include "cli/command.h"
#include "cli/json.h"
#include "cli/local/interrupt.h"
#include "cli/local/mount_table.h"
#include "cli/terminal.h"
#include "cli/top/findings.h"
#include "cli/top/rates.h"
#include "cli/top/screen.h"
#include "client/admin/administrator.h"
#include "common/error.h"

namespace millrace::cli {
namespace {

struct TopFlags {
  std::optional<std::string> by;
  bool once = false;
  bool json = false;
};

// A job's owner has a mount, and seldom a file.
absl::StatusOr<ClusterConfig> ClusterToWatch(const std::string& cluster) {
  if (!cluster.empty() || std::getenv("MILLRACE_CLUSTER") != nullptr) {
    return ClusterConfig::Load(cluster);
  }
  if (auto here = ClusterHolding(".", cluster); here.ok()) return here;
  std::optional<ClusterConfig> only;
  for (const std::string& mountpoint : MountpointsOfType(kMountType)) {
    const absl::StatusOr<ClusterConfig> mounted = ClusterHolding(mountpoint, cluster);
    if (!mounted.ok()) continue;
    if (only && only->id != mounted->id) {
      return Error(EINVAL, "several clusters are mounted: run this under one, or pass --cluster");
    }
    only = *mounted;
  }
  return only ? *only : ClusterConfig::Load(cluster);
}

Json NumberOrNull(std::optional<double> number) { return number ? Json(*number) : Json(nullptr); }

Json::Object WithRates(Json::Object row, const Rates& rates) {
  row.insert(row.end(), {{"read_bytes_per_second", rates.read_bytes},
                         {"written_bytes_per_second", rates.written_bytes},
                         {"operations_per_second", rates.operations}});
  return row;
}

Json::Object WithWaiting(Json::Object row, const Rates& rates) {
  row = WithRates(std::move(row), rates);
  row.insert(row.end(),
             {{"waiting", rates.waiting}, {"loader_wait", NumberOrNull(rates.loader_wait)}});
  return row;
}

Json::Object ActivityJson(const proto::ClusterActivity& recent) {
  const proto::ClusterActivity::Job* const greedy = FindGreedyJob(recent);
  Json::Array jobs;
  for (const auto& job : recent.jobs()) {
    jobs.emplace_back(
        WithWaiting({{"name", job.name()}, {"clients", job.clients()}, {"greedy", &job == greedy}},
                    {job.load(), recent.span_ms()}));
  }
  Json::Array clients;
  for (const auto& client : recent.clients()) {
    const Json description =
        client.description().empty() ? Json(nullptr) : Json(client.description());
    clients.emplace_back(WithWaiting({{"id", client.id()},
                                      {"host", client.host()},
                                      {"description", description},
                                      {"job", client.job()}},
                                     {client.load(), recent.span_ms()}));
  }
  Json::Array targets;
  for (const auto& target : recent.targets()) {
    const Rates seen(target.seen(), recent.span_ms());
    targets.emplace_back(WithRates({{"id", target.info().id()},
                                    {"name", target.info().name()},
                                    {"host", target.info().host()},
                                    {"state", target.info().up() ? "up" : "down"},
                                    {"slow", target.slowness() > 0},
                                    {"latency_seconds", NumberOrNull(seen.latency_seconds)},
                                    {"failed_calls_per_second", seen.errors}},
                                   {target.served(), recent.span_ms()}));
  }
  const std::vector<std::string> findings = Findings(recent);
  return {{"findings", Json::Array(findings.begin(), findings.end())},
          {"jobs", jobs},
          {"clients", clients},
          {"targets", targets}};
}

// It outlasts a restart of metad.
void Watch(admin::Administrator& metad, absl::StatusOr<proto::ClusterActivity> recent, By by) {
  CatchInterrupts();
  // Keys work while metad is silent, and the terminal is given back before the call has ended.
  std::future<absl::StatusOr<proto::ClusterActivity>> next;
  Screen screen;
  while (!Interrupted()) {
    Room room = Screen::Size();
    --room.lines;
    Lines lines = recent.ok() ? Render(*recent, by, room)
                              : Wrap(Printable(recent.status().message()), room.columns);
    lines.resize(room.lines);
    lines.push_back(Wrap("By [j]ob, [c]lient or [t]arget; [q]uit. WAITING counts calls under way.",
                         room.columns)
                        .front());
    Screen::Show(lines);
    const std::optional<char> key = screen.AwaitKey(absl::Seconds(1));
    if (key == 'q') return;
    if (key == 'j') by = By::kJob;
    if (key == 'c') by = By::kClient;
    if (key == 't') by = By::kTarget;
    if (key || Interrupted()) continue;
    if (!next.valid()) next = std::async(std::launch::async, [&] { return metad.Activity(); });
    const bool has_come =
        next.wait_for(std::chrono::milliseconds(500)) == std::future_status::ready;
    recent = has_come ? next.get() : Error(EAGAIN, "Waiting for metad.");
  }
}

absl::Status Top(const TopFlags& flags, const std::string& cluster) {
  ASSIGN_OR_RETURN(const ClusterConfig config, ClusterToWatch(cluster));
  admin::Administrator metad(config);
  ASSIGN_OR_RETURN(const proto::ClusterActivity recent, metad.Activity());
  const By by = flags.by == "target" ? By::kTarget : flags.by == "client" ? By::kClient : By::kJob;
  if (flags.json) {
    PrintJson(ActivityJson(recent));
  } else if (Screen::IsAvailable() && !flags.once) {
    Watch(metad, recent, by);
  } else {
    const Room room{.columns = Screen::IsAvailable() ? Screen::Size().columns : SIZE_MAX};
    for (const std::string& line : Render(recent, by, room)) std::cout << line << '\n';
  }
  return absl::OkStatus();
}

}  // namespace

Command TopCommand() {
  const auto flags = std::make_shared<TopFlags>();
  return {
      .name = "top",
      .summary = "Show who reads, writes and waits, and which target is slow",
      .details =
          "A job is named by MILLRACE_JOB, else by Slurm's job id, else by its command. WAITING "
          "is\n"
          "how many of its calls are under way, and LOADER the share of their time that its\n"
          "loaders do. If no cluster is named, it shows the one that is mounted.",
      .example = "millrace top --by target",
      .parameters = {{"--by WHAT", "job, client or target (default: job)",
                      Text{&flags->by, {"job", "client", "target"}}},
                     {"--once", "Print once, as when the output is no terminal",
                      Switch{&flags->once}},
                     {"--json", "Print JSON once, with all three tables", Switch{&flags->json}}},
      .run = [flags](const std::string& cluster) { return Top(*flags, cluster); },
  };
}

}  // namespace millrace::cli
