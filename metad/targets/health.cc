#include "metad/targets/health.h"

#include <algorithm>
#include <cstdint>
#include <set>
#include <string>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/time/time.h"
#include "common/limits.h"
#include "common/stripes.h"
#include "common/text.h"
#include "metad/targets/layout.h"

namespace millrace::metad {
namespace {

using Health = proto::ClusterStatus::Health;
constexpr Health kDegraded = proto::ClusterStatus::DEGRADED;
constexpr Health kUnavailable = proto::ClusterStatus::UNAVAILABLE;

void AddProblem(Health health, std::string_view text, proto::ClusterStatus& status) {
  status.set_health(std::max(status.health(), health));
  status.add_problems(text);
}

void AssessTarget(const Target& target, bool restored, proto::ClusterStatus& status) {
  if (target.is_gone()) return;
  const proto::TargetRecord& record = target.record;
  proto::ClusterStatus::Target& entry = *status.add_targets();
  *entry.mutable_info() = target.Info();
  entry.set_path(record.path());
  entry.set_used_bytes(record.used_bytes());
  entry.set_capacity_bytes(record.capacity_bytes());

  entry.set_stage(record.stage());
  entry.set_failing(record.failing());
  entry.set_paused(target.paused);
  entry.set_version(target.version);
  entry.set_metrics(target.metrics);

  const std::string name = target.Label();
  const uint32_t id = record.info().id();
  if (target.is_removed()) {
    status.add_warnings(name + " has been removed, but still runs: stop its millrace-stored" +
                        (record.used_bytes() == 0 ? "" : " once it is empty"));
    return;
  }
  if (record.ahead() && !restored) {
    AddProblem(kDegraded,
               name +
                   " has seen later metadata than this metad has, so nothing is deleted on it. "
                   "If metad's directory is an old copy, run `millrace fsck`",
               status);
  }
  if (record.stage() == proto::STAGE_DRAINED) {
    status.add_warnings(absl::StrCat(name, " is drained: run `millrace target remove ", id, "`"));
    return;
  }
  if (!target.up && target.paused) {
    status.set_health(std::max(status.health(), kDegraded));
    status.add_warnings(name + " is down, and its host is paused, so its data is not copied anew");
    return;
  }
  if (!target.up) {
    AddProblem(
        kDegraded,
        absl::StrCat(
            name,
            " is down: start its millrace-stored or, if the drive is lost, run "
            "`millrace target remove ",
            id, " --dead`",
            target.given_up ? "" : ". Otherwise its repair waits for metad's --repair-delay"),
        status);
    return;
  }
  if (record.failing() && target.is_active()) {
    AddProblem(kDegraded,
               absl::StrCat(name, " keeps failing: run `millrace target drain ", id,
                            "`, and replace its drive"),
               status);
  }
  for (const std::string& problem : target.problems) {
    AddProblem(kDegraded, absl::StrCat(name, ": ", problem), status);
  }
  for (const std::string& warning : target.warnings) {
    status.add_warnings(absl::StrCat(name, ": ", warning));
  }
  if (target.heard && target.free_bytes() < record.capacity_bytes() / 10) {
    status.add_warnings(absl::StrCat(name, " has only ", FormatSize(target.free_bytes()), " left"));
  }
}

void AssessWriting(std::span<const Target> targets, proto::ClusterStatus& status) {
  const proto::Layout& layout = status.root_layout();
  size_t active = 0;
  size_t up = 0;
  size_t usable = 0;
  std::set<std::string_view> hosts;
  for (const Target& target : targets) {
    if (!target.is_active()) continue;
    ++active;
    up += target.up ? 1 : 0;
    usable += target.up && target.HasRoomFor(layout.chunk_size()) ? 1 : 0;
    hosts.insert(target.record.info().host());
  }
  if (const absl::Status few = CheckEnoughTargets(layout, active, ENOSPC); !few.ok()) {
    AddProblem(kUnavailable, few.message(), status);
  } else if (up < TargetsNeeded(layout)) {
    AddProblem(kUnavailable,
               absl::StrCat("too few targets are up to write ", TargetsNeeded(layout),
                            layout.data_shards() != 0 ? " shards" : " copies"),
               status);
  } else if (usable < TargetsNeeded(layout)) {
    AddProblem(kUnavailable, "the cluster is full: delete files, or add targets", status);
  }
  if (layout.copies() == 1) {
    status.add_warnings("the root's layout has one copy, so losing a drive loses data");
  } else if (hosts.size() == 1) {
    status.add_warnings("all targets are on one host, so losing it loses every copy");
  }
}

void AssessBlobs(const BlobCounts& blobs, proto::ClusterStatus& status) {
  status.set_blobs(blobs.total);
  status.set_degraded_blobs(blobs.degraded);
  status.set_lost_blobs(blobs.lost);
  status.set_bad_copies(blobs.bad_copies);
  if (blobs.degraded > 0) status.set_health(std::max(status.health(), kDegraded));
  if (blobs.lost > 0) {
    AddProblem(kUnavailable,
               absl::StrCat("blobs with a chunk that has no good, reachable copy: ", blobs.lost,
                            ". `millrace fsck` names their files"),
               status);
  }
  if (blobs.bad_copies > 0) {
    status.add_warnings(absl::StrCat("bad copies of chunks that are yet to be mended: ",
                                     blobs.bad_copies, ". metad's log names their drives"));
  }
  if (const auto& work = status.work(); work.stuck_blobs() > 0) {
    AddProblem(kDegraded,
               absl::StrCat("blobs that cannot be repaired or moved: ", work.stuck_blobs(),
                            ", since ", work.stuck_because()),
               status);
  }
  if (!blobs.complete) status.add_warnings("degraded and lost blobs are still being counted");
}

}  // namespace

void AssessBackup(int64_t now, proto::ClusterStatus& status) {
  const absl::Duration age = absl::Nanoseconds(now - status.last_backup());
  if (status.last_backup() != 0 && age < absl::Hours(24)) return;
  status.add_warnings(absl::StrCat(
      "metad has no standby, and ",
      status.last_backup() == 0 ? "no backup, so losing its drive loses the file system"
                                : "its last backup is " + millrace::FormatDuration(age) + " old",
      ": run `millrace meta backup DEST`"));
}

void AssessSpeed(std::span<const Target> targets, const std::map<TargetId, double>& slow,
                 proto::ClusterStatus& status) {
  for (proto::ClusterStatus::Target& entry : *status.mutable_targets()) {
    const auto found = slow.find(TargetId(entry.info().id()));
    if (found == slow.end() || !entry.info().up()) continue;
    entry.set_slow(true);
    status.add_warnings(absl::StrFormat(
        "%s is slow: its calls take %.0f times as long as its fellows'. Check its drive and its "
        "link",
        std::ranges::find(targets, found->first, &Target::id)->Label(), found->second));
  }
}

void AssessReach(std::span<const Target> targets, const std::set<TargetId>& unreachable,
                 proto::ClusterStatus& status) {
  for (const Target& target : targets) {
    if (!target.up || target.is_removed() || !unreachable.contains(target.id())) continue;
    AddProblem(kDegraded,
               target.Label() +
                   " sends heartbeats, but answers no client: check its link to the "
                   "data network, and run `millrace doctor` on a client",
               status);
  }
}

void AssessOwnDrive(const std::filesystem::space_info& space, proto::ClusterStatus& status) {
  const std::string text = absl::StrCat("metad's drive has only ", FormatSize(space.available),
                                        " left, and nothing can change once it is full: make room");
  if (space.available < std::min<uint64_t>(space.capacity / 20, 256 * kMiB)) {
    AddProblem(kDegraded, text, status);
  } else if (space.available < std::min<uint64_t>(space.capacity / 10, 4 * kGiB)) {
    status.add_warnings(text);
  }
}

void AssessEtcd(std::span<const std::string> failed_urls, proto::ClusterStatus& status) {
  for (const std::string& url : failed_urls) {
    AddProblem(kDegraded,
               absl::StrCat("the etcd member at ", Quote(url),
                            " does not answer: bring it back before the quorum is lost"),
               status);
  }
}

void AssessHealth(std::span<const Target> targets, const BlobCounts& blobs, const Store& store,
                  proto::ClusterStatus& status) {
  if (const absl::Status failure = store.failure(); !failure.ok())
    AddProblem(kUnavailable, Quote(failure.message()), status);
  if (store.is_restored()) {
    AddProblem(
        kDegraded,
        "metad was restored from a backup, or reseeded, so nothing is deleted or repaired until "
        "`millrace fsck --repair` has run",
        status);
  }
  for (const Target& target : targets) AssessTarget(target, store.is_restored(), status);
  AssessWriting(targets, status);
  AssessBlobs(blobs, status);
}

}  // namespace millrace::metad
