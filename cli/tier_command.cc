#include <algorithm>
#include <iostream>
#include <memory>
#include <random>

#include "absl/strings/str_cat.h"
#include "cli/client_options.h"
#include "cli/cluster_holding.h"
#include "cli/command.h"
#include "cli/terminal.h"
#include "cli/tier_report.h"
#include "cli/tree_progress.h"
#include "client/admin/tier_moves.h"
#include "client/admin/work.h"
#include "common/error.h"
#include "common/text.h"
#include "millrace/client.h"
#include "s3/tier_bucket.h"

namespace millrace::cli {
namespace {

struct TierFlags {
  std::string name;
  std::optional<std::string> policy_tier;
  std::string url;
  std::string path;
  std::optional<std::string> endpoint;
  std::optional<absl::Duration> idle;
  bool own_credentials = false;
  bool off = false;
  bool json = false;
};

absl::Status AskAboutTiers(admin::Administrator& metad, proto::TierRequest call) {
  proto::AdminRequest request;
  *request.mutable_tier() = std::move(call);
  ASSIGN_OR_RETURN(const proto::AdminReply reply, metad.Ask(std::move(request)));
  for (const std::string& warning : reply.warnings()) PrintWarning(warning);
  return absl::OkStatus();
}

absl::StatusOr<uint64_t> FindTier(admin::Administrator& metad, const std::string& name) {
  ASSIGN_OR_RETURN(const proto::ClusterStatus status, metad.Status());
  for (const proto::TierStatus& tier : status.tiers()) {
    if (tier.tier().name() == name) return tier.tier().id();
  }
  return Error(ENOENT, "there is no tier " + Quote(name) + ": see `millrace tier list`");
}

// A mount hands out only its user's token, so a file that has the cluster's key comes first.
absl::StatusOr<ClusterConfig> ClusterToAdminister(const std::string& path,
                                                  const std::string& cluster) {
  ASSIGN_OR_RETURN(ClusterConfig holding, ClusterHolding(path, cluster));
  absl::StatusOr<ClusterConfig> named = ClusterConfig::Load(cluster);
  return named.ok() && named->id == holding.id ? *std::move(named) : std::move(holding);
}

absl::Status CheckEndpoint(std::string_view endpoint) {
  if (!endpoint.starts_with("http://") && !endpoint.starts_with("https://")) {
    return UsageError("--endpoint must begin with https:// or http://");
  }
  const auto is_plain = [](char c) { return c > ' ' && c <= '~' && c != '@' && c != '?'; };
  if (std::ranges::all_of(endpoint, is_plain)) return absl::OkStatus();
  return UsageError("--endpoint is shown to all, and so takes no password, query or odd character");
}

// Writes an object, reads it back and deletes it, as the targets will have to.
absl::Status TryOutTier(const proto::Tier& tier, const std::string& cluster_id) {
  s3::TierBucket bucket(tier, {.cluster = cluster_id, .silence = absl::Seconds(10)});
  std::random_device device;
  const uint64_t object = std::uniform_int_distribution<uint64_t>(1)(device);
  std::string bytes = "`millrace tier add` has tried out this bucket. This object can go.\n";
  absl::Status status = bucket.Put(object, bytes);
  if (ErrnoOf(status) != EHOSTUNREACH) status.Update(bucket.Delete(object));
  return status;
}

absl::StatusOr<uint64_t> CountObjects(const proto::Tier& tier, const std::string& cluster_id) {
  s3::TierBucket bucket(tier, {.cluster = cluster_id});
  uint64_t count = 0;
  std::string page;
  do {
    ASSIGN_OR_RETURN(const s3::TierBucket::Listing listing, bucket.List(page));
    count += listing.objects.size();
    page = listing.next_page;
  } while (!page.empty());
  return count;
}

absl::Status AddTier(const TierFlags& flags, const std::string& cluster) {
  const absl::StatusOr<std::string> url = s3::TierBucket::CleanUrl(flags.url);
  if (!url.ok()) return UsageError(url.status().message());
  if (flags.endpoint) RETURN_IF_ERROR(CheckEndpoint(*flags.endpoint));
  ASSIGN_OR_RETURN(const ClusterConfig config, ClusterConfig::Load(cluster));
  const auto library = s3::KeepLibrary();
  const s3::Environment environment = s3::Environment::Find();
  proto::TierRequest request;
  proto::Tier& tier = *request.mutable_add();
  tier.set_name(flags.name);
  tier.set_url(*url);
  tier.set_endpoint(flags.endpoint.value_or(""));
  tier.set_region(environment.region);
  if (!flags.own_credentials) {
    if (environment.credentials.access_key.empty()) {
      return Error(EINVAL,
                   "there are no credentials that last: set AWS_ACCESS_KEY_ID and "
                   "AWS_SECRET_ACCESS_KEY, or pass --own-credentials if each target has a role");
    }
    tier.set_access_key(environment.credentials.access_key);
    tier.set_secret_key(environment.credentials.secret_key);
  }
  admin::Administrator metad(config);
  ASSIGN_OR_RETURN(const proto::ClusterStatus status, metad.Status());
  bool has_moved = false;
  for (const proto::TierStatus& known : status.tiers()) {
    if (known.tier().url() != *url) continue;
    if (!flags.endpoint) tier.set_endpoint(known.tier().endpoint());
    has_moved = tier.endpoint() != known.tier().endpoint();
  }
  RETURN_IF_ERROR(TryOutTier(tier, config.id));
  if (has_moved) {
    ASSIGN_OR_RETURN(const uint64_t objects, CountObjects(tier, config.id));
    request.set_objects_listed(objects);
  }
  RETURN_IF_ERROR(AskAboutTiers(metad, request));
  std::cout << "Tier " << Printable(flags.name) << " is at " << *url << ". To use it:\n\n"
            << "  millrace tier offload PATH " << ShellWord(flags.name) << "\n";
  return absl::OkStatus();
}

absl::Status RemoveTier(const TierFlags& flags, const std::string& cluster) {
  ASSIGN_OR_RETURN(const ClusterConfig config, ClusterConfig::Load(cluster));
  admin::Administrator metad(config);
  ASSIGN_OR_RETURN(const uint64_t id, FindTier(metad, flags.name));
  proto::TierRequest request;
  request.set_remove(id);
  RETURN_IF_ERROR(AskAboutTiers(metad, request));
  std::cout << "Tier " << Printable(flags.name) << " is removed.\n";
  return absl::OkStatus();
}

absl::Status ListTiers(const TierFlags& flags, const std::string& cluster) {
  ASSIGN_OR_RETURN(const ClusterConfig config, ClusterConfig::Load(cluster));
  ASSIGN_OR_RETURN(const proto::ClusterStatus status, admin::Administrator(config).Status());
  if (flags.json) {
    PrintJson({{"tiers", TiersJson(status)}});
  } else {
    std::cout << (status.tiers().empty() ? "There are no tiers.\n" : FormatTiers(status));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<uint64_t>> BlobsUnder(const std::string& path,
                                                 const std::string& cluster) {
  ASSIGN_OR_RETURN(const ClientAndPath found, Client::ConnectByPath(path, OptionsFor(cluster)));
  TreeProgress progress("Listing");
  return found.client.ListBlobs(found.path, progress.Callback());
}

// Without a name, back to the targets.
absl::Status MoveTree(const std::string& path, const std::string& name,
                      const std::string& cluster) {
  ASSIGN_OR_RETURN(const ClusterConfig config, ClusterToAdminister(path, cluster));
  admin::Administrator metad(config);
  uint64_t tier = 0;
  if (!name.empty()) {
    ASSIGN_OR_RETURN(tier, FindTier(metad, name));
  }
  ASSIGN_OR_RETURN(const std::vector<uint64_t> blobs, BlobsUnder(path, cluster));
  absl::StatusOr<uint64_t> diverted;
  {
    StatusLine line;
    diverted = admin::MoveToTier(metad, blobs, tier, [&](uint64_t arrived) {
      line.Show(absl::StrCat(tier != 0 ? "Offloading: " : "Recalling: ", WithCommas(arrived),
                             " of ", Count(blobs.size(), "blob")));
    });
  }
  if (ErrnoOf(diverted.status()) == admin::kWorkIsStuck) {
    return Error(EIO, absl::StrCat(diverted.status().message(),
                                   "\nThe targets go on trying. `millrace tier ",
                                   tier != 0 ? "recall" : "offload", "` takes the order back."));
  }
  RETURN_IF_ERROR(diverted.status());
  if (*diverted != 0) {
    return Error(ECANCELED, absl::StrCat("another order or a policy has meanwhile sent ",
                                         WithCommas(*diverted), " of ", Count(blobs.size(), "blob"),
                                         " elsewhere: see `millrace locate`"));
  }
  std::cout << Printable(path)
            << (tier != 0 ? " is in tier " + Printable(name) : " is on the targets") << ": "
            << Count(blobs.size(), "blob") << ".\n";
  return absl::OkStatus();
}

absl::Status SetTierPolicy(const TierFlags& flags, const std::string& cluster) {
  if (flags.off ? flags.policy_tier || flags.idle : !flags.policy_tier || !flags.idle) {
    return UsageError("give either a tier's NAME and --idle, or --off");
  }
  if (flags.idle && *flags.idle < absl::Seconds(1)) return UsageError("--idle is at least 1s");
  ASSIGN_OR_RETURN(const ClusterConfig config, ClusterToAdminister(flags.path, cluster));
  admin::Administrator metad(config);
  ASSIGN_OR_RETURN(const ClientAndPath found,
                   Client::ConnectByPath(flags.path, OptionsFor(cluster)));
  ASSIGN_OR_RETURN(const FileInfo info, found.client.Stat(found.path));
  proto::TierRequest request;
  proto::TierPolicy& policy = *request.mutable_set_policy();
  policy.set_inode(info.inode);
  policy.set_path(found.path);
  if (!flags.policy_tier || !flags.idle) {
    RETURN_IF_ERROR(WithContext(AskAboutTiers(metad, request), Quote(flags.path)));
    std::cout << "The policy has ended. What is offloaded stays so until it is recalled.\n";
    return absl::OkStatus();
  }
  ASSIGN_OR_RETURN(const uint64_t tier, FindTier(metad, *flags.policy_tier));
  policy.set_tier(tier);
  policy.set_idle_seconds(absl::ToInt64Seconds(absl::Ceil(*flags.idle, absl::Seconds(1))));
  RETURN_IF_ERROR(WithContext(AskAboutTiers(metad, request), Quote(flags.path)));
  std::cout << "What nobody reads in " << Printable(flags.path) << " for "
            << millrace::FormatDuration(*flags.idle) << " goes to tier "
            << Printable(*flags.policy_tier) << ", and comes back when it is read.\n";
  return absl::OkStatus();
}

std::vector<Command> CommandsOnTiers(const std::shared_ptr<TierFlags>& flags) {
  const Parameter name = {"NAME", "Of the tier", Required{&flags->name}};
  const Command add = {
      .name = "add",
      .summary = "Make a place in S3 a tier, or give a tier new credentials",
      .details =
          "It takes AWS's credentials and region from this environment, tries them out, and\n"
          "gives them to metad, which tells only the targets.",
      .example = "millrace tier add cold s3://bucket/millrace --endpoint https://s3.example.com",
      .parameters = {name,
                     {"URL", "s3://bucket/prefix", Required{&flags->url}},
                     {"--endpoint URL", "An S3 server other than AWS's", Text{&flags->endpoint}},
                     {"--own-credentials",
                      "Store none: each target finds its own, such as a role's",
                      Switch{&flags->own_credentials}}},
      .run = [flags](const std::string& cluster) { return AddTier(*flags, cluster); },
  };
  const Command list = {
      .name = "list",
      .summary = "Show the tiers, what they hold, and their policies",
      .example = "millrace tier list --json",
      .parameters = {{"--json", "Print JSON", Switch{&flags->json}}},
      .run = [flags](const std::string& cluster) { return ListTiers(*flags, cluster); },
  };
  const Command remove = {
      .name = "remove",
      .summary = "Forget a tier that holds nothing, and its credentials",
      .example = "millrace tier remove cold",
      .parameters = {name},
      .run = [flags](const std::string& cluster) { return RemoveTier(*flags, cluster); },
  };
  return {add, list, remove};
}

std::vector<Command> CommandsOnTrees(const std::shared_ptr<TierFlags>& flags) {
  const Parameter path = {"PATH", "A file, a directory with its snapshots, or a snapshot",
                          Required{&flags->path}};
  const Command offload = {
      .name = "offload",
      .summary = "Move data to a tier, and free the drives",
      .details =
          "Files keep their names and snapshots, and read as ever. Once it is waiting for the\n"
          "targets, Ctrl-C leaves them to finish.",
      .example = "millrace tier offload /mnt/data/runs/2024 cold",
      .parameters = {path, {"NAME", "Of the tier", Required{&flags->name}}},
      .run =
          [flags](const std::string& cluster) {
            return MoveTree(flags->path, flags->name, cluster);
          },
  };
  const Command recall = {
      .name = "recall",
      .summary = "Bring data back to the targets",
      .details = "It also takes back an offload that has not finished.",
      .example = "millrace tier recall /mnt/data/runs/2024",
      .parameters = {path},
      .run = [flags](const std::string& cluster) { return MoveTree(flags->path, "", cluster); },
  };
  const Command policy = {
      .name = "policy",
      .summary = "Offload what nobody reads, and recall it when somebody does",
      .details = "A policy further down the tree takes the place of one above it.",
      .example =
          "millrace tier policy /mnt/data/datasets cold --idle 30d\n"
          "millrace tier policy /mnt/data/datasets --off",
      .parameters = {{"PATH", "A directory or a file", Required{&flags->path}},
                     {"NAME", "Of the tier", Text{&flags->policy_tier}},
                     {"--idle T", "For how long, such as 12h or 30d", Period{&flags->idle}},
                     {"--off", "End the policy", Switch{&flags->off}}},
      .run = [flags](const std::string& cluster) { return SetTierPolicy(*flags, cluster); },
  };
  return {offload, recall, policy};
}

}  // namespace

Command TierCommand() {
  const auto flags = std::make_shared<TierFlags>();
  std::vector<Command> subcommands = CommandsOnTiers(flags);
  std::ranges::move(CommandsOnTrees(flags), std::back_inserter(subcommands));
  return {
      .name = "tier",
      .summary = "Keep cold data in S3, under the same names",
      .example =
          "millrace tier add cold s3://bucket/millrace\n"
          "millrace tier offload /mnt/data/runs/2024 cold",
      .subcommands = std::move(subcommands),
  };
}

}  // namespace millrace::cli
