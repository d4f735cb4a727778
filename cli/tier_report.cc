#include "cli/tier_report.h"

#include "cli/terminal.h"
#include "common/text.h"

namespace millrace::cli {

Json::Array TiersJson(const proto::ClusterStatus& status) {
  const auto unless_empty = [](const std::string& text) {
    return text.empty() ? Json(nullptr) : Json(text);
  };
  Json::Array tiers;
  for (const proto::TierStatus& tier : status.tiers()) {
    Json::Array policies;
    for (const proto::TierPolicy& policy : tier.policies()) {
      policies.emplace_back(
          Json::Object{{"path", policy.path()}, {"idle_seconds", policy.idle_seconds()}});
    }
    tiers.emplace_back(Json::Object{{"name", tier.tier().name()},
                                    {"url", tier.tier().url()},
                                    {"endpoint", unless_empty(tier.tier().endpoint())},
                                    {"blobs", tier.usage().blobs()},
                                    {"bytes", tier.usage().bytes()},
                                    {"objects", tier.usage().objects()},
                                    {"object_bytes", tier.usage().object_bytes()},
                                    {"waiting_blobs", tier.waiting_blobs()},
                                    {"dead_objects", tier.dead_objects()},
                                    {"trouble", unless_empty(tier.trouble())},
                                    {"policies", policies}});
  }
  return tiers;
}

std::string FormatTiers(const proto::ClusterStatus& status) {
  Table tiers = {{"TIER", "URL", "BLOBS", "BYTES", "OBJECTS", "IN S3", "WAITING"}};
  Table policies = {{"POLICY", "TIER", "IDLE"}};
  for (const proto::TierStatus& tier : status.tiers()) {
    const proto::TierUsage& usage = tier.usage();
    tiers.push_back({tier.tier().name(), tier.tier().url(), WithCommas(usage.blobs()),
                     FormatSize(usage.bytes()), WithCommas(usage.objects()),
                     FormatSize(usage.object_bytes()), WithCommas(tier.waiting_blobs())});
    for (const proto::TierPolicy& policy : tier.policies()) {
      policies.push_back({policy.path(), tier.tier().name(),
                          millrace::FormatDuration(absl::Seconds(policy.idle_seconds()))});
    }
  }
  return FormatTable(tiers) + (policies.size() > 1 ? "\n" + FormatTable(policies) : "");
}

}  // namespace millrace::cli
