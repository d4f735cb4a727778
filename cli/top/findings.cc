#include "cli/top/findings.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "cli/top/rates.h"
#include "common/limits.h"
#include "common/load.h"
#include "common/printable.h"

namespace millrace::cli {
namespace {

constexpr double kGreedyShare = 2.0 / 3;
constexpr double kLeastGreedyRate = kMiB;
constexpr double kTolerableLoaderWait = 0.1;  // As in the loader's own summary.

double ShareOf(const proto::ClusterActivity::Job& job, const proto::ClusterActivity& recent) {
  return WeightOf(job.load()) / std::max(1.0, WeightOf(LoadOfAllJobs(recent)));
}

std::string LabelOf(const proto::TargetInfo& info) {
  return absl::StrCat("Target ", info.id(), " (", Printable(info.name()), " on ",
                      Printable(info.host()), ")");
}

// Those that fail together get one line, which leaves room for the other findings.
void AddFindingsOnTargets(const proto::ClusterActivity& recent,
                          std::vector<std::string>& findings) {
  std::vector<std::string> down;
  std::vector<std::string> failing;
  for (const proto::ClusterActivity::Target& target : recent.targets()) {
    if (!target.info().up()) {
      down.push_back(LabelOf(target.info()));
    } else if (target.slowness() > 0) {
      findings.push_back(
          absl::StrFormat("%s is slow: its calls take %.0f times as long as its fellows'.",
                          LabelOf(target.info()), target.slowness()));
    } else if (target.seen().errors() > 0) {
      failing.push_back(LabelOf(target.info()));
    }
  }
  const auto add = [&](const std::vector<std::string>& labels, const char* one, const char* many) {
    if (labels.size() == 1) findings.push_back(labels[0] + one);
    if (labels.size() > 1) {
      findings.push_back(absl::StrCat(labels[0], " and ", labels.size() - 1, " more", many));
    }
  };
  add(down, " is down.", " are down.");
  add(failing, " fails calls, or lets them time out.", " fail calls, or let them time out.");
}

}  // namespace

const proto::ClusterActivity::Job* FindGreedyJob(const proto::ClusterActivity& recent) {
  const auto weight = [](const auto& job) { return WeightOf(job.load()); };
  const auto job = std::ranges::max_element(recent.jobs(), {}, weight);
  if (job == recent.jobs().end() || ShareOf(*job, recent) < kGreedyShare) return nullptr;
  return weight(*job) >= kLeastGreedyRate * recent.span_ms() / 1000 ? &*job : nullptr;
}

std::vector<std::string> Findings(const proto::ClusterActivity& recent) {
  std::vector<std::string> findings;
  AddFindingsOnTargets(recent, findings);
  if (const auto* greedy = FindGreedyJob(recent)) {
    findings.push_back(absl::StrFormat("Job %s causes %.0f%% of the load.",
                                       Printable(greedy->name()), 100 * ShareOf(*greedy, recent)));
  }
  for (const proto::ClusterActivity::Job& job : recent.jobs()) {
    const double waiting = Rates(job.load(), recent.span_ms()).loader_wait.value_or(0);
    if (waiting <= kTolerableLoaderWait) continue;
    findings.push_back(absl::StrFormat("The loaders of job %s wait for storage %.0f%% of the time.",
                                       Printable(job.name()), 100 * waiting));
  }
  return findings;
}

}  // namespace millrace::cli
