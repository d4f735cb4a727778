#include <iostream>
#include <memory>

#include "cli/client_options.h"
#include "cli/command.h"
#include "cli/json.h"
#include "cli/tree_progress.h"
#include "client/cache/warm.h"
#include "client/path_walk.h"
#include "common/error.h"
#include "common/text.h"

namespace millrace::cli {
namespace {

struct WarmFlags {
  std::string path;
  bool json = false;
};

absl::Status WarmCache(const WarmFlags& flags) {
  if (flags.path.starts_with(client::kScheme)) {
    return UsageError("a cache belongs to a mount: name PATH by its place under one");
  }
  cache::Warmed warmed;
  {
    TreeProgress progress("Warming");
    ASSIGN_OR_RETURN(warmed, cache::Warm(flags.path, OptionsFor({}), progress.Callback()));
  }
  if (flags.json) {
    PrintJson({{"path", flags.path}, {"files", warmed.files}, {"bytes", warmed.bytes}});
  } else {
    std::cout << "Warmed " << Count(warmed.files, "file") << ", " << FormatSize(warmed.bytes)
              << ".\n";
  }
  return absl::OkStatus();
}

}  // namespace

Command WarmCommand() {
  const auto flags = std::make_shared<WarmFlags>();
  return {
      .name = "warm",
      .summary = "Fill the cache of the mount that PATH is under",
      .details =
          "What was used longest ago makes way. It fails if PATH does not fit.\n"
          "A warmed snapshot can be read while every target is down.",
      .example = "millrace warm /mnt/data/imagenet/.snapshots/v1",
      .parameters = {{"PATH", "A file or directory, under a mount with --cache-dir",
                      Required{&flags->path}},
                     {"--json", "Print JSON", Switch{&flags->json}}},
      .run = [flags](const std::string& /*cluster*/) { return WarmCache(*flags); },
  };
}

}  // namespace millrace::cli
