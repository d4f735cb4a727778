#include "client/cache/warm.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "client/cache/link.h"
#include "client/datasets/file_list.h"
#include "client/datasets/gather.h"
#include "client/mount_origin.h"
#include "client/own_credentials.h"
#include "common/error.h"
#include "common/text.h"

namespace millrace::cache {
namespace {

constexpr size_t kStepsAtOnce = 4096;
constexpr int kMaxPasses = 3;

// Goes through a list of files, in steps that fit in memory. It passes over holes.
class Warmer {
 public:
  Warmer(client::FileSystem& files, client::Context& context, const client::FileList& list,
         const Link& link, const OnProgress& progress)
      : files_(files), context_(context), list_(list), link_(link), progress_(progress) {}

  absl::StatusOr<Warmed> Run() {
    for (uint64_t file = 0; file < list_.size(); ++file) RETURN_IF_ERROR(PlanFile(file));
    RETURN_IF_ERROR(ReadSteps());
    return planned_;
  }

 private:
  struct Step {
    uint64_t file;
    client::Wanted wanted;
    Warmed done;  // Once it has been read.
  };

  // A file that has gone since it was listed needs no warming.
  absl::Status UnlessGone(uint64_t file, const absl::Status& status) const {
    return ErrnoOf(status) == ENOENT ? absl::OkStatus() : list_.About(file, status);
  }

  absl::Status PlanFile(uint64_t file) {
    for (uint64_t offset = 0;;) {
      context_.patience.NoteProgress();
      const auto node = list_.NodeAt(context_, file, offset, /*again=*/false);
      if (!node.ok()) return UnlessGone(file, node.status());
      const uint64_t size = (*node)->attr.size();
      const client::ExtentMapPtr& map = (*node)->map;
      const bool is_mapped = map != nullptr && map->Covers(offset);
      const uint64_t end = is_mapped ? std::min(size, map->end) : size;
      while (offset < end) {
        if (is_mapped) {
          const std::span<const client::Extent> ahead = map->Overlapping(offset, end);
          offset = ahead.empty() ? end : std::max(offset, ahead.front().offset);
          if (ahead.empty()) break;
        }
        const uint64_t length = std::min<uint64_t>(kMaxQuestionBytes, end - offset);
        steps_.push_back({.file = file,
                          .wanted = {.node = *node, .offset = offset, .length = length},
                          .done = {planned_.files, planned_.bytes + offset + length}});
        offset += length;
        if (steps_.size() == kStepsAtOnce) RETURN_IF_ERROR(ReadSteps());
      }
      if (offset < size) continue;
      ++planned_.files;
      planned_.bytes += size;
      return absl::OkStatus();
    }
  }

  absl::Status ReadSteps() {
    const std::vector<Step> steps = std::exchange(steps_, {});
    const client::Finder find = [&](client::Context& context, uint64_t item,
                                    bool again) -> absl::StatusOr<client::Wanted> {
      client::Wanted wanted = steps[item].wanted;
      if (again) {
        ASSIGN_OR_RETURN(wanted.node, list_.NodeAt(context, steps[item].file, wanted.offset, true));
      }
      return wanted;
    };
    return ReadAll(files_, find, context_, steps.size(),
                   [&](uint64_t item, const absl::StatusOr<Buffer>& bytes) {
                     RETURN_IF_ERROR(UnlessGone(steps[item].file, bytes.status()));
                     if (progress_) progress_(steps[item].done.files, steps[item].done.bytes);
                     const absl::Status shortfall = link_.Shortfall();
                     return ErrnoOf(shortfall) == EAGAIN ? absl::OkStatus() : shortfall;
                   });
  }

  client::FileSystem& files_;
  client::Context& context_;
  const client::FileList& list_;
  const Link& link_;
  const OnProgress& progress_;
  std::vector<Step> steps_;
  Warmed planned_;
};

absl::Status Explain(const absl::Status& shortfall) {
  if (ErrnoOf(shortfall) != ENOSPC) return WithContext(shortfall, "the cache has not kept it all");
  return Error(ENOSPC,
               "it does not fit in the cache, which now holds as much of it as it can: raise "
               "--cache-size, or make room on the cache's drive");
}

// A new client has no manifest yet, and so reads it through the cache.
absl::StatusOr<Warmed> WarmOnce(const client::MountOrigin& origin, const ClientOptions& options,
                                const OnProgress& progress) {
  const auto link = std::make_shared<Link>(origin.cache, origin.config.id);
  RETURN_IF_ERROR(link->BeginWarming());
  client::FileSystem::Transports transports{};
  transports.cache = link;
  ASSIGN_OR_RETURN(const auto files,
                   client::FileSystem::Connect(origin.config, options, {}, std::move(transports)));
  client::Context context{.who = client::OwnCredentials(origin.config),
                          .patience = Patience(options.timeout, options.interrupted)};
  ASSIGN_OR_RETURN(const auto record, client::FileList::Find(*files, context, origin.path, {}));
  ASSIGN_OR_RETURN(const auto list, client::FileList::Open(*files, context, record));
  absl::StatusOr<Warmed> warmed = Warmer(*files, context, *list, *link, progress).Run();
  const absl::Status shortfall = link->Shortfall();
  if (!shortfall.ok() && (warmed.ok() || warmed.status() == shortfall)) return Explain(shortfall);
  return warmed;
}

}  // namespace

absl::StatusOr<Warmed> Warm(std::string_view local_path, ClientOptions options,
                            const OnProgress& progress) {
  ASSIGN_OR_RETURN(const client::MountOrigin origin, client::FindMountOrigin(local_path));
  if (origin.cache.empty()) {
    return Error(ENOTSUP, absl::StrCat("the mount of ", Quote(local_path),
                                       " has no cache: mount with --cache-dir and --cache-size"));
  }
  options.manifest_cache_bytes = 0;
  for (int pass = 1;; ++pass) {
    // The mount fails to fetch a blob that has just moved, and then learns where it is.
    absl::StatusOr<Warmed> warmed = WarmOnce(origin, options, progress);
    if (warmed.ok()) return warmed;
    if (ErrnoOf(warmed.status()) != EAGAIN || pass == kMaxPasses) {
      return WithContext(warmed.status(), "cannot warm " + Quote(local_path));
    }
  }
}

}  // namespace millrace::cache
