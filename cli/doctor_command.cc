#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <iostream>
#include <memory>

#include "absl/strings/str_cat.h"
#include "cli/command.h"
#include "cli/doctor/cluster_checks.h"
#include "cli/doctor/machine_checks.h"
#include "cli/json.h"
#include "cli/node/node_directory.h"
#include "cli/terminal.h"
#include "common/error.h"

namespace millrace::cli {
namespace {

namespace fs = std::filesystem;

struct DoctorFlags {
  std::vector<std::string> drives;
  bool json = false;
};

// The one that is named, or else the node's own, or else nothing.
std::string ClusterToExamine(const std::string& flag) {
  if (!flag.empty()) return flag;
  const char* variable = std::getenv("MILLRACE_CLUSTER");
  if (variable != nullptr && *variable != '\0') return variable;
  for (const char* name : {"client.toml", "cluster.toml"}) {
    const fs::path file = fs::path(kNodeConfigDirectory) / name;
    if (access(file.c_str(), R_OK) == 0) return file;
  }
  return "";
}

std::set<fs::path> FilesThatMayHoldSecrets(const std::string& cluster) {
  std::set<fs::path> files;
  std::error_code error;
  if (fs::is_regular_file(cluster, error)) files.insert(fs::canonical(cluster, error));
  for (const fs::path& directory : {fs::path(kNodeConfigDirectory), fs::path(cluster)}) {
    for (fs::directory_iterator entry(directory, error), end; !error && entry != end;
         entry.increment(error)) {
      if (entry->path().extension() == ".toml") files.insert(entry->path());
    }
  }
  return files;
}

// Those that are named, the node's own, and the directory of `up`.
Findings ExamineDrives(const DoctorFlags& flags, const std::string& cluster) {
  Findings findings;
  for (const std::string& drive : flags.drives) findings.push_back(ExamineDirectIo(drive));
  if (std::error_code ignored; fs::is_directory(cluster, ignored)) {
    findings.push_back(ExamineDirectIo(cluster));
  }
  const absl::StatusOr<std::vector<NodeDaemon>> daemons = LoadNodeDaemons(NodeRoot());
  if (!daemons.ok()) {
    findings.push_back(Finding::Problem("drive", std::string(daemons.status().message()),
                                        "correct that file, which its daemon needs"));
    return findings;
  }
  for (const NodeDaemon& daemon : *daemons) {
    if (ErrnoOf(CheckStillHoldsData(NodeRoot(), daemon)) == ENOENT) {
      findings.push_back(Finding::Problem(
          "drive", absl::StrCat(daemon.Name(), " has no data in ", daemon.dir.native()),
          absl::StrCat("mount its drive, and run `systemctl start ", daemon.Unit(), "`")));
    } else if (!daemon.is_metad()) {
      findings.push_back(ExamineDirectIo(daemon.dir));
    }
  }
  if (findings.empty()) return {Finding::Skipped("o_direct", "name a directory with --drive")};
  return findings;
}

Findings ExamineAll(const DoctorFlags& flags, const std::string& cluster) {
  Findings findings = {ExamineFuse(), ExamineLockedMemory(), ExamineIoUring(), ExamineRdma()};
  const auto add = [&](const Findings& more) {
    findings.insert(findings.end(), more.begin(), more.end());
  };
  add(ExamineDrives(flags, cluster));
  add(ExamineSecrets(FilesThatMayHoldSecrets(cluster)));
  add(cluster.empty() ? Findings{Finding::Skipped("cluster", "name one with --cluster")}
                      : ExamineCluster(cluster));
  return findings;
}

absl::Status RunDoctor(const DoctorFlags& flags, const std::string& cluster) {
  constexpr std::array kStateNames = {"ok", "skipped", "warning", "problem"};
  const Findings findings = ExamineAll(flags, ClusterToExamine(cluster));
  const size_t problems = std::ranges::count(findings, Finding::State::kProblem, &Finding::state);
  Json::Array items;
  Table rows;
  for (const Finding& finding : findings) {
    const char* state = kStateNames.at(static_cast<size_t>(finding.state));
    const bool has_remedy = !finding.remedy.empty();
    items.emplace_back(Json::Object{{"check", finding.check},
                                    {"state", state},
                                    {"detail", finding.detail},
                                    {"remedy", has_remedy ? Json(finding.remedy) : Json(nullptr)}});
    rows.push_back({state, finding.check, finding.detail});
    if (has_remedy) rows.push_back({"", "", "Remedy: " + finding.remedy});
  }
  if (flags.json) {
    PrintJson({{"ok", problems == 0}, {"checks", items}});
  } else {
    std::cout << FormatTable(rows);
  }
  return problems == 0 ? absl::OkStatus() : Error(EIO, "found " + Count(problems, "problem"));
}

}  // namespace

Command DoctorCommand() {
  const auto flags = std::make_shared<DoctorFlags>();
  return {
      .name = "doctor",
      .summary = "Say what is wrong with this machine's set-up, and what to do",
      .details =
          "With a cluster, it also tries each daemon. If none is named, it takes the one in\n"
          "/etc/millrace. It exits with 1 on a problem, but not on a warning.",
      .example = "millrace doctor --cluster client.toml",
      .parameters = {{"--drive DIR", "Also try O_DIRECT there. It may be repeated",
                      Repeated{&flags->drives}},
                     {"--json", "Print JSON", Switch{&flags->json}}},
      .run = [flags](const std::string& cluster) { return RunDoctor(*flags, cluster); },
  };
}

}  // namespace millrace::cli
