#include "cli/target_report.h"

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "cli/terminal.h"
#include "common/host_port.h"
#include "common/monitoring/endpoint.h"
#include "common/text.h"

namespace millrace::cli {
namespace {

std::string TargetAddress(const proto::TargetInfo& target) {
  const proto::FabricAddress& address = target.address();
  return HostPort{.host = address.host(), .port = static_cast<uint16_t>(address.port())}.ToString();
}

std::string StageName(proto::TargetStage stage) {
  return absl::AsciiStrToLower(absl::StripPrefix(proto::TargetStage_Name(stage), "STAGE_"));
}

// "up", or "down,draining,paused".
std::string TargetState(const proto::ClusterStatus::Target& target) {
  std::string state = target.info().up() ? "up" : "down";
  if (target.stage() != proto::STAGE_ACTIVE) state += "," + StageName(target.stage());
  if (target.failing()) state += ",failing";
  if (target.slow()) state += ",slow";
  if (target.paused()) state += ",paused";
  return state;
}

}  // namespace

Json VersionJson(const std::string& version) {
  return version.empty() ? Json(nullptr) : Json(version);
}

Json MetricsJson(const std::string& address) {
  return address.empty() ? Json(nullptr) : Json(monitoring::UrlOf(address));
}

std::string VersionText(const std::string& version) { return version.empty() ? "-" : version; }

Json::Array TargetsJson(const proto::ClusterStatus& status) {
  Json::Array targets;
  for (const auto& target : status.targets()) {
    const proto::TargetInfo& info = target.info();
    targets.emplace_back(Json::Object{{"id", info.id()},
                                      {"name", info.name()},
                                      {"host", info.host()},
                                      {"path", target.path()},
                                      {"state", info.up() ? "up" : "down"},
                                      {"stage", StageName(target.stage())},
                                      {"failing", target.failing()},
                                      {"slow", target.slow()},
                                      {"paused", target.paused()},
                                      {"used_bytes", target.used_bytes()},
                                      {"capacity_bytes", target.capacity_bytes()},
                                      {"provider", info.address().provider()},
                                      {"address", TargetAddress(info)},
                                      {"metrics", MetricsJson(target.metrics())},
                                      {"version", VersionJson(target.version())}});
  }
  return targets;
}

std::string FormatTargets(const proto::ClusterStatus& status) {
  Table table = {
      {"ID", "TARGET", "STATE", "USED", "CAPACITY", "VERSION", "HOST", "ADDRESS", "PATH"}};
  for (const auto& target : status.targets()) {
    const proto::TargetInfo& info = target.info();
    table.push_back({absl::StrCat(info.id()), info.name(), TargetState(target),
                     FormatSize(target.used_bytes()), FormatSize(target.capacity_bytes()),
                     VersionText(target.version()), info.host(), TargetAddress(info),
                     target.path()});
  }
  return FormatTable(table);
}

}  // namespace millrace::cli
