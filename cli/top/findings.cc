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

std::string FindingOn(const proto::ClusterActivity::Target& target) {
  const proto::TargetInfo& info = target.info();
  const std::string name = absl::StrCat("Target ", info.id(), " (", Printable(info.name()), " on ",
                                        Printable(info.host()), ")");
  if (!info.up()) return name + " is down.";
  if (target.slowness() > 0) {
    return absl::StrFormat("%s is slow: its calls take %.0f times as long as its fellows'.", name,
                           target.slowness());
  }
  return target.seen().errors() > 0 ? name + " fails calls, or lets them time out." : "";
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
  for (const proto::ClusterActivity::Target& target : recent.targets()) {
    std::string finding = FindingOn(target);
    if (!finding.empty()) findings.push_back(std::move(finding));
  }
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
