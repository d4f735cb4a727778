#include <memory>

#include "absl/strings/str_cat.h"
#include "cli/client_options.h"
#include "cli/command.h"
#include "cli/tree_progress.h"
#include "client/mount_origin.h"
#include "client/path_walk.h"
#include "common/cluster_config.h"
#include "common/error.h"
#include "common/text.h"
#include "millrace/client.h"

namespace millrace::cli {
namespace {

struct CloneFlags {
  std::string source;
  std::string destination;
};

absl::StatusOr<client::MountOrigin> Resolve(const std::string& path, const std::string& cluster) {
  if (!path.starts_with(client::kScheme)) return client::FindMountOrigin(path);
  ASSIGN_OR_RETURN(ClusterConfig config, ClusterConfig::Load(cluster));
  return client::MountOrigin{.config = std::move(config),
                             .path = path.substr(client::kScheme.size())};
}

absl::Status Clone(const CloneFlags& flags, const std::string& cluster) {
  ASSIGN_OR_RETURN(const client::MountOrigin from, Resolve(flags.source, cluster));
  ASSIGN_OR_RETURN(const client::MountOrigin to, Resolve(flags.destination, cluster));
  if (from.config.id != to.config.id) {
    return Error(EXDEV, absl::StrCat(Quote(flags.source), " and ", Quote(flags.destination),
                                     " are in different clusters: use `millrace sync`"));
  }
  // The source's mount may be read-only, and its token with it.
  ASSIGN_OR_RETURN(const ClientAndPath found,
                   Client::ConnectByPath(flags.destination, OptionsFor(cluster)));
  TreeProgress progress("Cloning");
  return found.client.Clone(from.path, found.path, progress.Callback());
}

}  // namespace

Command CloneCommand() {
  const auto flags = std::make_shared<CloneFlags>();
  return {
      .name = "clone",
      .summary = "Make a writable copy of a file, a tree or a snapshot, without moving data",
      .details = "The copy shows SRC at one instant, and appears whole or not at all.",
      .example = "millrace clone /mnt/data/imagenet/.snapshots/v1 /mnt/data/imagenet-cleaned",
      .parameters = {{"SRC", "A file or directory, live or in a snapshot",
                      Required{&flags->source}},
                     {"DST", "The copy's path, which must not exist",
                      Required{&flags->destination}}},
      .run = [flags](const std::string& cluster) { return Clone(*flags, cluster); },
  };
}

}  // namespace millrace::cli
