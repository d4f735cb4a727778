#include <sys/resource.h>

#include <iostream>
#include <memory>
#include <mutex>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "cli/client_options.h"
#include "cli/command.h"
#include "cli/json.h"
#include "cli/sync_progress.h"
#include "cli/terminal.h"
#include "client/mount_origin.h"
#include "client/path_walk.h"
#include "common/clock.h"
#include "common/error.h"
#include "common/text.h"
#include "sync/cluster/cluster_tree.h"
#include "sync/engine.h"
#include "sync/local/local_tree.h"
#include "sync/s3/s3_tree.h"

namespace millrace::cli {
namespace {

struct SyncFlags {
  std::string source;
  std::string destination;
  bool delete_extras = false;
  bool dry_run = false;
  bool json = false;
  std::optional<std::string> endpoint;
};

bool IsUrl(std::string_view place) {
  const size_t end = place.find("://");
  return end != std::string_view::npos && place.find('/') > end;
}

absl::Status CheckUsage(const SyncFlags& flags) {
  for (const std::string& place : {flags.source, flags.destination}) {
    if (IsUrl(place) && !place.starts_with(sync::kS3Scheme) && !place.starts_with("millrace:///")) {
      return UsageError(Quote(place) +
                        " is not a directory, millrace:///dir (with three slashes) or "
                        "s3://bucket/prefix");
    }
  }
  if (!flags.endpoint) return absl::OkStatus();
  if (!flags.endpoint->starts_with("http://") && !flags.endpoint->starts_with("https://")) {
    return UsageError("--endpoint must begin with https:// or http://");
  }
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<sync::Tree>> OpenTree(const std::string& place, sync::Role role,
                                                     const SyncFlags& flags,
                                                     const std::string& cluster) {
  if (place.starts_with(sync::kS3Scheme)) {
    auto tree = sync::S3Tree(place, flags.endpoint.value_or(""), Interrupted);
    if (!tree.ok()) return UsageError(tree.status().message());
    return tree;
  }
  if (place.starts_with(client::kScheme)) {
    ASSIGN_OR_RETURN(const ClusterConfig config, ClusterConfig::Load(cluster));
    return sync::ClusterTree(config, place.substr(client::kScheme.size()), role,
                             OptionsFor(cluster));
  }
  const absl::StatusOr<client::MountOrigin> origin = client::FindMountOrigin(place);
  if (ErrnoOf(origin.status()) == EINVAL) return sync::LocalTree(place);
  RETURN_IF_ERROR(origin.status());
  if (role == sync::Role::kDestination && origin->read_only)
    return WithContext(Error(EROFS), Quote(place));
  return sync::ClusterTree(origin->config, origin->path, role, OptionsFor(cluster));
}

// Each directory that is being worked on takes a descriptor.
void RaiseDescriptorLimit() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

void PrintSummary(const SyncFlags& flags, const sync::Counts& counts, absl::Duration elapsed) {
  const double seconds = absl::ToDoubleSeconds(elapsed);
  if (flags.json) {
    PrintJson({{"dry_run", flags.dry_run},
               {"copied", counts.copied.load()},
               {"copied_bytes", counts.copied_bytes.load()},
               {"updated", counts.updated.load()},
               {"unchanged", counts.unchanged.load()},
               {"directories", counts.directories.load()},
               {"deleted", counts.deleted.load()},
               {"failed", counts.failed.load()},
               {"seconds", seconds}});
    return;
  }
  std::cout << (flags.dry_run ? "Would copy " : "Copied ") << Count(counts.copied, "file") << " ("
            << FormatSize(counts.copied_bytes) << ")";
  if (!flags.dry_run) std::cout << absl::StrFormat(" in %.1f s", seconds);
  if (!flags.dry_run && counts.copied_bytes != 0) {
    const double rate = static_cast<double>(counts.copied_bytes) / seconds;
    std::cout << ", at " << FormatSize(static_cast<uint64_t>(rate)) << "/s";
  }
  std::cout << ". " << WithCommas(counts.updated) << " updated, " << WithCommas(counts.deleted)
            << " deleted, " << WithCommas(counts.unchanged) << " unchanged.\n";
}

absl::Status Run(const SyncFlags& flags, sync::Tree& source, sync::Tree& destination,
                 sync::Counts& counts) {
  SyncProgress progress(source, counts, /*wanted=*/!flags.dry_run);
  std::mutex printing;
  const sync::Options options{.delete_extras = flags.delete_extras,
                              .dry_run = flags.dry_run,
                              .interrupted = Interrupted,
                              .on_failure =
                                  [&](std::string_view path, const absl::Status& status) {
                                    progress.Say(absl::StrCat("millrace: ", Quote(path), ": ",
                                                              Printable(status.message())));
                                  },
                              .on_plan =
                                  [&](std::string_view verb, std::string_view path) {
                                    const std::scoped_lock lock(printing);
                                    if (!flags.json)
                                      std::cout << verb << " " << Printable(path) << "\n";
                                  }};
  return sync::Sync(source, destination, options, counts);
}

absl::Status Sync(const SyncFlags& flags, const std::string& cluster) {
  RETURN_IF_ERROR(CheckUsage(flags));
  const absl::Time start = Clock::Real().Now();
  if (flags.delete_extras && !IsUrl(flags.source) && !IsUrl(flags.destination)) {
    // The trees' own addresses would not show this if a mount lies between them.
    ASSIGN_OR_RETURN(const std::string source, sync::LocalAddress(flags.source));
    ASSIGN_OR_RETURN(const std::string destination, sync::LocalAddress(flags.destination));
    if (!absl::StrContains(source, "/.snapshots/")) {
      RETURN_IF_ERROR(sync::CheckApart(source, destination, /*deleting=*/true));
    }
  }
  RaiseDescriptorLimit();
  ASSIGN_OR_RETURN(const auto source, OpenTree(flags.source, sync::Role::kSource, flags, cluster));
  ASSIGN_OR_RETURN(const auto destination,
                   OpenTree(flags.destination, sync::Role::kDestination, flags, cluster));
  CatchInterrupts();
  sync::Counts counts;
  const absl::Status status = Run(flags, *source, *destination, counts);
  RETURN_IF_ERROR(CheckInterrupt());
  RETURN_IF_ERROR(status);
  PrintSummary(flags, counts, Clock::Real().Now() - start);
  if (counts.failed == 0) return absl::OkStatus();
  return Error(EIO, Count(counts.failed, "file or directory", "files or directories") +
                        " could not be synced; the rest was");
}

}  // namespace

Command SyncCommand() {
  const auto flags = std::make_shared<SyncFlags>();
  return {
      .name = "sync",
      .summary = "Copy what is new or changed between local directories, Millrace and S3",
      .details =
          "SRC and DST are each a local directory, a PATH or s3://bucket/prefix. What is under "
          "SRC\n"
          "goes into DST. Files whose size and mtime match are not copied again.",
      .example =
          "millrace sync /scratch/imagenet millrace:///datasets/imagenet\n"
          "millrace sync /mnt/data/imagenet/.snapshots/v1 s3://backups/imagenet --delete",
      .parameters = {{"SRC", "The directory to copy from", Required{&flags->source}},
                     {"DST", "The directory to copy into. It is made if it is missing",
                      Required{&flags->destination}},
                     {"--delete", "Also delete what SRC does not have",
                      Switch{&flags->delete_extras}},
                     {"--dry-run", "Only list what would be done", Switch{&flags->dry_run}},
                     {"--endpoint URL", "An S3 server other than AWS's", Text{&flags->endpoint}},
                     {"--json", "Print the summary as JSON", Switch{&flags->json}}},
      .run = [flags](const std::string& cluster) { return Sync(*flags, cluster); },
  };
}

}  // namespace millrace::cli
