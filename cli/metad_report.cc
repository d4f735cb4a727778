#include "cli/metad_report.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "cli/target_report.h"
#include "cli/terminal.h"

namespace millrace::cli {

std::vector<MetadReport> ReportMetads(const ClusterConfig& config, const Leader* leader) {
  const MetadStates states = config.etcd.urls.empty() && config.metads.size() == 1
                                 ? MetadStates()
                                 : FetchMetadStates(config);
  std::vector<MetadReport> metads;
  for (size_t i = 0; i < config.metads.size(); ++i) {
    MetadReport& metad = metads.emplace_back("", config.metads[i].ToString(), "unreachable");
    if (leader != nullptr && leader->address.ToString() == metad.address) {
      metad = {leader->status.metad_name(), metad.address, "leader", leader->status.metad_version(),
               leader->status.metad_metrics()};
    } else if (i < states.size() && states[i].ok()) {
      metad = {states[i]->name(),    metad.address,        "standby",
               states[i]->version(), states[i]->metrics(), states[i]->trouble()};
      if (leader == nullptr && states[i]->leads()) metad.role = "leader";
    } else if (i < states.size()) {
      metad.name = absl::StrCat("metad-", i);  // As `up` and `join` name them.
      metad.trouble = absl::StrCat("check that it runs, and can be reached (",
                                   states[i].status().message(), ")");
    }
  }
  return metads;
}

void AssessMetads(const std::vector<MetadReport>& metads, proto::ClusterStatus& status) {
  for (const MetadReport& metad : metads) {
    if (metad.trouble.empty()) continue;
    status.set_health(std::max(status.health(), proto::ClusterStatus::DEGRADED));
    status.add_problems(absl::StrCat(metad.name, " cannot take over: ", metad.trouble));
  }
}

Json::Array MetadsJson(const std::vector<MetadReport>& metads) {
  const auto if_any = [](const std::string& text) {
    return text.empty() ? Json(nullptr) : Json(text);
  };
  Json::Array all;
  for (const MetadReport& metad : metads) {
    all.emplace_back(Json::Object{{"name", if_any(metad.name)},
                                  {"role", metad.role},
                                  {"address", metad.address},
                                  {"metrics", MetricsJson(metad.metrics)},
                                  {"version", VersionJson(metad.version)},
                                  {"trouble", if_any(metad.trouble)}});
  }
  return all;
}

std::string FormatMetads(const std::vector<MetadReport>& metads) {
  Table rows = {{"METAD", "ADDRESS", "ROLE", "VERSION"}};
  for (const MetadReport& metad : metads) {
    rows.push_back({metad.name, metad.address, metad.role, VersionText(metad.version)});
  }
  return FormatTable(rows);
}

}  // namespace millrace::cli
