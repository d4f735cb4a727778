#include <iostream>
#include <map>
#include <memory>

#include "cli/client_options.h"
#include "cli/cluster_holding.h"
#include "cli/command.h"
#include "cli/json.h"
#include "cli/terminal.h"
#include "client/cluster_status.h"
#include "common/error.h"
#include "common/text.h"
#include "millrace/client.h"

namespace millrace::cli {
namespace {

struct LocateFlags {
  std::string path;
  bool json = false;
};

using BytesByTier = std::map<std::string, uint64_t>;

absl::StatusOr<BytesByTier> NameTiers(const Placement& placement, const std::string& path,
                                      const std::string& cluster) {
  BytesByTier named;
  if (placement.offloaded_bytes.empty()) return named;
  ASSIGN_OR_RETURN(const ClusterConfig config, ClusterHolding(path, cluster));
  ASSIGN_OR_RETURN(const auto status, FetchClusterStatus(config, absl::Seconds(10)));
  for (const proto::TierStatus& tier : status.tiers()) {
    const auto bytes = placement.offloaded_bytes.find(tier.tier().id());
    if (bytes != placement.offloaded_bytes.end()) named[tier.tier().name()] = bytes->second;
  }
  return named;
}

Json::Object PlacementJson(const std::string& path, const Placement& placement,
                           const BytesByTier& offloaded) {
  Json::Array targets;
  std::map<std::string, uint64_t> bytes_by_host;
  for (const Placement::Share& share : placement.targets) {
    bytes_by_host[share.host] += share.bytes;
    targets.emplace_back(Json::Object{{"id", share.target},
                                      {"name", share.name},
                                      {"host", share.host},
                                      {"state", share.up ? "up" : "down"},
                                      {"bytes", share.bytes}});
  }
  Json::Array hosts;
  for (const auto& [host, bytes] : bytes_by_host) {
    hosts.emplace_back(Json::Object{{"host", host}, {"bytes", bytes}});
  }
  Json::Array tiers;
  for (const auto& [name, bytes] : offloaded) {
    tiers.emplace_back(Json::Object{{"name", name}, {"bytes", bytes}});
  }
  return {{"path", path},
          {"hosts", hosts},
          {"targets", targets},
          {"tiers", tiers},
          {"inline_bytes", placement.inline_bytes}};
}

void Print(const Placement& placement, const BytesByTier& offloaded) {
  Table table = {{"HOST", "TARGET", "STATE", "BYTES"}};
  for (const Placement::Share& share : placement.targets) {
    table.push_back({share.host, share.name, share.up ? "up" : "down", FormatSize(share.bytes)});
  }
  if (!placement.targets.empty()) std::cout << FormatTable(table);
  for (const auto& [name, bytes] : offloaded) {
    std::cout << FormatSize(bytes) << " are in tier " << Printable(name) << ".\n";
  }
  if (placement.inline_bytes > 0) {
    std::cout << FormatSize(placement.inline_bytes) << " are kept inline, by metad.\n";
  } else if (placement.targets.empty() && offloaded.empty()) {
    std::cout << "No bytes are stored for it.\n";
  }
}

absl::Status Locate(const LocateFlags& flags, const std::string& cluster) {
  ASSIGN_OR_RETURN(const ClientAndPath found,
                   Client::ConnectByPath(flags.path, OptionsFor(cluster)));
  ASSIGN_OR_RETURN(const Placement placement, found.client.Locate(found.path));
  ASSIGN_OR_RETURN(const BytesByTier offloaded, NameTiers(placement, flags.path, cluster));
  if (flags.json) {
    PrintJson(PlacementJson(flags.path, placement, offloaded));
  } else {
    Print(placement, offloaded);
  }
  return absl::OkStatus();
}

}  // namespace

Command LocateCommand() {
  const auto flags = std::make_shared<LocateFlags>();
  return {
      .name = "locate",
      .summary = "Show which hosts, targets and tiers hold a file's bytes",
      .details = "Each copy counts, and so does parity.",
      .example = "millrace locate /mnt/data/checkpoints/step-1000.pt",
      .parameters = {{"PATH", "A file", Required{&flags->path}},
                     {"--json", "Print JSON", Switch{&flags->json}}},
      .run = [flags](const std::string& cluster) { return Locate(*flags, cluster); },
  };
}

}  // namespace millrace::cli
