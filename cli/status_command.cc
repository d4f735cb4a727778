#include <algorithm>
#include <iostream>
#include <map>
#include <memory>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/time/clock.h"
#include "cli/command.h"
#include "cli/json.h"
#include "cli/metad_report.h"
#include "cli/target_report.h"
#include "cli/terminal.h"
#include "cli/tier_report.h"
#include "cli/work_report.h"
#include "client/cluster_status.h"
#include "common/error.h"
#include "common/text.h"

namespace millrace::cli {
namespace {

constexpr absl::Duration kPatience = absl::Seconds(5);
constexpr int kMaxClientRows = 64;

struct StatusFlags {
  bool check = false;
  bool json = false;
};

struct Report {
  ClusterConfig config;
  bool answered = false;  // If metad has not, `status` holds only its health and a problem.
  bool refused = false;   // It is there, but not for this file.
  proto::ClusterStatus status;
  std::vector<MetadReport> metads;
};

Report Gather(const ClusterConfig& config) {
  const absl::StatusOr<Leader> leader = FindLeader(config, kPatience);
  Report report{.config = config,
                .answered = leader.ok(),
                .refused = ErrnoOf(leader.status()) == EACCES,
                .status = leader.ok() ? leader->status : proto::ClusterStatus(),
                .metads = ReportMetads(config, leader.ok() ? &*leader : nullptr)};
  if (!leader.ok()) {
    report.status.set_health(proto::ClusterStatus::UNAVAILABLE);
    report.status.add_problems(absl::StrCat(
        leader.status().message(), report.refused
                                       ? ". The cluster may be well: ask its administrator "
                                         "for a new file from `millrace token create`"
                                       : ""));
  }
  AssessMetads(report.metads, report.status);
  return report;
}

std::string Health(const proto::ClusterStatus& status) {
  return absl::AsciiStrToLower(proto::ClusterStatus::Health_Name(status.health()));
}

// "tcp", or in a mixed cluster "tcp,verbs".
std::string Providers(const proto::ClusterStatus& status) {
  std::set<std::string> providers;
  for (const auto& target : status.targets()) providers.insert(target.info().address().provider());
  providers.erase("");
  return absl::StrJoin(providers, ",");
}

Json WorkJson(const proto::ClusterStatus::Work& work) {
  return Json::Object{
      {"repair_blobs", work.repair_blobs()},
      {"drain_blobs", work.drain_blobs()},
      {"convert_blobs", work.convert_blobs()},
      {"rebalancing", work.rebalancing()},
      {"surveying", work.surveying()},
      {"bytes_done", work.bytes_done()},
      {"bytes_left", work.bytes_left()},
      {"seconds_left", work.has_seconds_left() ? Json(work.seconds_left()) : Json(nullptr)},
      {"stuck_blobs", work.stuck_blobs()},
      {"stuck_because", work.stuck_blobs() > 0 ? Json(work.stuck_because()) : Json(nullptr)}};
}

Json LastBackupJson(const proto::ClusterStatus& status) {
  if (status.last_backup() == 0) return nullptr;
  return absl::FormatTime("%Y-%m-%dT%H:%M:%SZ", absl::FromUnixNanos(status.last_backup()),
                          absl::UTCTimeZone());
}

std::string DescribeLastBackup(const proto::ClusterStatus& status) {
  if (status.last_backup() == 0) return "none";
  const absl::Duration age = absl::Now() - absl::FromUnixNanos(status.last_backup());
  return millrace::FormatDuration(std::max(age, absl::ZeroDuration())) + " ago";
}

std::string DescribeMoves(const proto::ClusterStatus::Work& work) {
  const std::string text = DescribeWork(work);
  if (text.empty()) return work.surveying() ? "looking for work" : "none";
  if (work.stuck_blobs() == 0) return text;
  return absl::StrCat(text, "; ", WithCommas(work.stuck_blobs()), " stuck: ", work.stuck_because());
}

// Only the administrator is told who the clients are.
bool ListsClients(const Report& report) {
  return report.answered && (report.config.token.empty() || !report.status.client_list().empty());
}

Json ClientsJson(const Report& report) {
  if (!ListsClients(report)) return nullptr;
  Json::Array clients;
  for (const auto& client : report.status.client_list()) {
    clients.emplace_back(
        Json::Object{{"id", client.id()},
                     {"description", client.description()},
                     {"version", VersionJson(client.version())},
                     {"metrics", MetricsJson(client.metrics())},
                     {"token", client.token().empty() ? Json(nullptr) : Json(client.token())}});
  }
  return clients;
}

std::string FormatClients(const proto::ClusterStatus& status) {
  Table rows = {{"CLIENT", "VERSION", "TOKEN"}};
  std::map<std::string, uint64_t> counts;
  for (const auto& client : status.client_list()) {
    const std::string version = VersionText(client.version());
    rows.push_back({client.description(), version, client.token().empty() ? "-" : client.token()});
    ++counts[version];
  }
  if (status.client_list_size() <= kMaxClientRows) return FormatTable(rows);
  rows = {{"CLIENTS", "VERSION"}};
  for (const auto& [version, count] : counts) rows.push_back({WithCommas(count), version});
  return FormatTable(rows) + "--json lists each of them.\n";
}

Json::Object ReportJson(const Report& report) {
  const proto::ClusterStatus& status = report.status;
  const auto known = [&](Json value) { return report.answered ? std::move(value) : Json(nullptr); };
  const Json::Array targets = TargetsJson(status);
  return {{"health", Health(status)},
          {"problems", Json::Array(status.problems().begin(), status.problems().end())},
          {"warnings", Json::Array(status.warnings().begin(), status.warnings().end())},
          {"cluster", report.config.id},
          {"provider", targets.empty() ? Json(nullptr) : Json(Providers(status))},
          {"metads", MetadsJson(report.metads)},
          {"targets", targets},
          {"tiers", TiersJson(status)},
          {"blobs", Json::Object{{"total", known(status.blobs())},
                                 {"degraded", known(status.degraded_blobs())},
                                 {"lost", known(status.lost_blobs())}}},
          {"bad_chunks", known(status.bad_copies())},
          {"work", known(WorkJson(status.work()))},
          {"last_backup", LastBackupJson(status)},
          {"inodes", known(status.inodes())},
          {"clients", known(status.clients())},
          {"client_list", ClientsJson(report)},
          {"refused", report.refused}};
}

void PrintDaemons(const Report& report) {
  const proto::ClusterStatus& status = report.status;
  const std::string metad = std::ranges::find(report.metads, "leader", &MetadReport::role)->address;
  std::cout << FormatTable({
      {"Health:", Health(status)},
      {"Metad:", absl::StrCat(status.metad_name(), " at ", metad, ", version ",
                              VersionText(status.metad_version()), ", with ",
                              Count(status.clients(), "client"))},
      {"Fabric:", status.targets().empty() ? "no target has joined" : Providers(status)},
      {"Inodes:", WithCommas(status.inodes())},
      {"Blobs:",
       absl::StrCat(
           WithCommas(status.blobs()), " (", WithCommas(status.degraded_blobs()), " degraded, ",
           WithCommas(status.lost_blobs()), " lost)",
           status.bad_copies() == 0 ? "" : ", with " + Count(status.bad_copies(), "bad chunk"))},
      {"Moves:", DescribeMoves(status.work())},
      {"Backup:", DescribeLastBackup(status)},
  });
  if (report.metads.size() > 1) std::cout << '\n' << FormatMetads(report.metads);
  if (!status.targets().empty()) std::cout << '\n' << FormatTargets(status);
  if (!status.tiers().empty()) std::cout << '\n' << FormatTiers(status);
  if (!status.client_list().empty()) std::cout << '\n' << FormatClients(status);
}

void Print(const Report& report) {
  const proto::ClusterStatus& status = report.status;
  if (report.answered) {
    PrintDaemons(report);
  } else {
    std::cout << "Health:  " << Health(status) << '\n';
    if (report.metads.size() > 1) std::cout << '\n' << FormatMetads(report.metads);
  }
  Table notes;
  for (const std::string& problem : status.problems()) notes.push_back({"Problem:", problem});
  for (const std::string& warning : status.warnings()) notes.push_back({"Warning:", warning});
  if (!notes.empty()) std::cout << '\n' << FormatTable(notes);
}

absl::Status ShowStatus(const StatusFlags& flags, const std::string& cluster) {
  ASSIGN_OR_RETURN(const ClusterConfig config, ClusterConfig::Load(cluster));
  const Report report = Gather(config);
  if (flags.json) {
    PrintJson(ReportJson(report));
  } else if (!report.refused) {
    Print(report);
  }
  const proto::ClusterStatus& status = report.status;
  if (report.refused) return Error(EACCES, status.problems(0));
  if (!flags.check || (status.problems().empty() && status.health() == proto::ClusterStatus::OK)) {
    return absl::OkStatus();
  }
  return Error(EIO, absl::StrCat("health is ", Health(status), ", with ",
                                 Count(status.problems_size(), "problem")));
}

}  // namespace

Command StatusCommand() {
  const auto flags = std::make_shared<StatusFlags>();
  return {
      .name = "status",
      .summary = "Show the cluster's health, daemons, versions, space and repairs",
      .details = "Problems need a person now. Warnings are advice.",
      .example = "millrace status --cluster ~/cluster --check",
      .parameters = {{"--check", "Exit with 1 on any problem", Switch{&flags->check}},
                     {"--json", "Print JSON", Switch{&flags->json}}},
      .run = [flags](const std::string& cluster) { return ShowStatus(*flags, cluster); },
  };
}

}  // namespace millrace::cli
