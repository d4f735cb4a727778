#include "cli/doctor/cluster_checks.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "client/admin/target_ping.h"
#include "client/cluster_status.h"
#include "common/error.h"
#include "common/text.h"
#include "millrace/client.h"

namespace millrace::cli {
namespace {

constexpr absl::Duration kMetadPatience = absl::Seconds(5);
constexpr absl::Duration kNoticeableSkew = absl::Seconds(2);
constexpr absl::Duration kHarmfulSkew = absl::Minutes(1);

Finding MetadFinding(const std::string& check, const HostPort& metad, std::string_view what,
                     const absl::Status& status) {
  if (status.ok()) {
    return Finding::Ok(check, absl::StrCat("metad at ", metad.ToString(), " answers ", what));
  }
  return Finding::Problem(
      check, std::string(status.message()),
      ErrnoOf(status) == EHOSTUNREACH
          ? absl::StrCat("start metad on ", metad.host, ", and let TCP port ", metad.port,
                         " through to it")
          : "get a new file from the administrator, who makes it with `millrace token create`");
}

void ExamineStandbys(const ClusterConfig& config, Findings& findings) {
  const MetadStates states = FetchMetadStates(config);
  for (size_t i = 0; i < states.size(); ++i) {
    const absl::StatusOr<proto::MetadState>& state = states[i];
    if (state.ok() && state->leads()) continue;
    if (!state.ok() || state->trouble().empty()) {
      findings.push_back(MetadFinding("standby", config.metads[i], "as a standby", state.status()));
    } else {
      findings.push_back(Finding::Problem("standby", state->name() + ": " + state->trouble(),
                                          "read its log on " + config.metads[i].host));
    }
  }
}

absl::Status TrySession(const std::string& cluster) {
  ClientOptions options;
  options.cluster = cluster;
  options.connect_timeout = kMetadPatience;
  return Client::Connect(options).status();
}

// metad read its clock at some time from `asked` to `answered`.
Finding ExamineClock(absl::Time asked, absl::Time metad, absl::Time answered) {
  const absl::Duration skew = std::max(asked - metad, metad - answered);
  if (skew < kNoticeableSkew) return Finding::Ok("clock", "it agrees with metad's");
  return (skew < kHarmfulSkew ? Finding::Warning : Finding::Problem)(
      "clock",
      absl::StrCat("it is ", millrace::FormatDuration(skew),
                   asked > metad ? " ahead of" : " behind",
                   " metad's, which upsets the times of files and the expiry of tokens"),
      "run `timedatectl set-ntp true` on both machines");
}

Finding ExamineTarget(const proto::TargetInfo& info, const absl::Status& ping,
                      const HostPort& metad) {
  const proto::FabricAddress& address = info.address();
  const HostPort where{.host = address.host(), .port = static_cast<uint16_t>(address.port())};
  const std::string name = absl::StrCat("target ", info.id(), " (", info.name(), " on ",
                                        info.host(), ") at ", where.ToString());
  const std::string fabric = " over " + address.provider();
  if (ping.ok() && info.up()) return Finding::Ok("target", name + " answers" + fabric);
  if (ping.ok()) {
    return Finding::Problem("target", name + " answers" + fabric + ", but metad does not hear it",
                            absl::StrCat("check the control network from ", info.host(), " to ",
                                         metad.ToString(), ", and the target's log"));
  }
  if (!info.up()) {
    return Finding::Problem(
        "target", name + " is silent on both networks",
        absl::StrCat("start it on ", info.host(), ", or if its drive is lost run `millrace target ",
                     "remove ", info.id(), " --dead`"));
  }
  return Finding::Problem(
      "target",
      absl::StrCat(name, " reaches metad, but does not answer this machine", fabric, ": ",
                   ping.message()),
      address.provider() == "tcp"
          ? absl::StrCat("give this machine a route to ", where.host, " on the data network, and ",
                         "let TCP port ", where.port, " through")
          : "this machine needs a working RDMA card on the data network: see the check `rdma`");
}

}  // namespace

Findings ExamineCluster(const std::string& cluster) {
  const absl::StatusOr<ClusterConfig> config = ClusterConfig::Load(cluster);
  if (!config.ok()) {
    return {Finding::Problem("cluster", std::string(config.status().message()),
                             "name a file from `millrace init` or `millrace token create`")};
  }
  const absl::Time asked = absl::Now();
  const absl::StatusOr<Leader> leader = FindLeader(*config, kMetadPatience);
  const absl::Time answered = absl::Now();
  const HostPort& metad = leader.ok() ? leader->address : config->metads.front();
  Findings findings = {MetadFinding("metad_grpc", metad, "over gRPC", leader.status())};
  if (config->metads.size() > 1) ExamineStandbys(*config, findings);
  if (!leader.ok()) {
    for (const char* check : {"metad_session", "clock", "target"}) {
      findings.push_back(Finding::Skipped(check, "it needs metad's answer"));
    }
    return findings;
  }
  findings.push_back(MetadFinding("metad_session", metad, "a client", TrySession(cluster)));
  findings.push_back(
      ExamineClock(asked, absl::FromUnixNanos(leader->status.metad_time()), answered));

  std::vector<proto::TargetInfo> targets;
  for (const auto& target : leader->status.targets()) {
    if (target.stage() != proto::STAGE_REMOVED) targets.push_back(target.info());
  }
  if (targets.empty()) {
    findings.push_back(Finding::Problem("target", "no target has joined",
                                        "run `millrace join FILE --drive DIR` on a storage node"));
  }
  const std::vector<absl::Status> pings = admin::PingTargets(config->id, targets);
  for (size_t i = 0; i < targets.size(); ++i) {
    findings.push_back(ExamineTarget(targets[i], pings[i], metad));
  }
  return findings;
}

}  // namespace millrace::cli
