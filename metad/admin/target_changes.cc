// Draining, removing and pausing, and the reasons to refuse them.

#include <algorithm>
#include <cstdint>
#include <map>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "common/error.h"
#include "common/stripes.h"
#include "common/text.h"
#include "metad/admin/admin.h"
#include "spdlog/spdlog.h"

namespace millrace::metad {
namespace {

constexpr absl::Duration kLongestPause = absl::Hours(24 * 30);

// What the blobs would suffer without some targets.
struct Dependence {
  uint64_t blobs = 0;       // That name one of them.
  uint64_t unreadable = 0;  // Of those, without them and without the absent targets.
  uint32_t widest = 0;      // The most distinct targets that one of those needs.
};

std::string DescribeUnreadable(const Dependence& dependence) {
  return absl::StrCat(dependence.unreadable, dependence.unreadable == 1 ? " blob" : " blobs",
                      " cannot be read");
}

absl::StatusOr<Dependence> DependenceOn(const Administration& admin, const TargetSet& targets) {
  Absences absences = admin.targets.FindAbsences();
  TargetSet& absent = absences.down;
  absent.merge(absences.removed);  // One that still runs may be stopped at any time.
  absent.insert(targets.begin(), targets.end());
  std::map<BlobId, Census::BadBlob> bad;
  {
    Transaction transaction(admin.store);
    bad = admin.blobs.census().bad_blobs(transaction);
  }
  Dependence dependence;
  RETURN_IF_ERROR(admin.store.latest().ForEach<proto::StoredBlob>(
      Table::kBlobs, [&](std::string_view key, const proto::StoredBlob& stored) {
        const proto::BlobRecord& blob = stored.record();
        if (!IsWellFormed(blob)) return Damaged(key);
        if (std::ranges::none_of(blob.targets(), [&](uint32_t id) { return targets.contains(id); }))
          return absl::OkStatus();
        ++dependence.blobs;
        const auto known = bad.find(BlobId(blob.id()));
        if (!IsReadable(blob, absent, known == bad.end() ? BadCopies() : known->second.copies))
          ++dependence.unreadable;
        dependence.widest =
            std::max(dependence.widest, blob.copies() * Stripes::Of(blob).stripe_chunks());
        return absl::OkStatus();
      }));
  return dependence;
}

absl::Status CheckMayDrain(const Administration& admin, const Target& target,
                           const Dependence& dependence) {
  proto::InodeRecord root;
  RETURN_IF_ERROR(LoadInode(admin.store.latest(), kRootInode, root));
  uint32_t others = 0;
  uint64_t room = 0;
  for (const Target& other : admin.targets.All()) {
    if (other.id() == target.id() || !other.is_active()) continue;
    ++others;
    if (other.up) room += other.free_bytes();
  }
  const auto refusal = [&](const auto&... why) {
    return Error(EBUSY, absl::StrCat(target.Label(), " cannot be drained: ", why...));
  };
  const uint32_t for_layout = TargetsNeeded(root.attr().layout());
  if (const uint32_t needed = std::max(dependence.widest, for_layout); others < needed) {
    return refusal(others < for_layout ? "the root's layout needs " : "some of its data needs ",
                   needed, " targets, and only ", others,
                   " would be left. Add a target first, or run `millrace layout set --apply` with "
                   "a narrower layout");
  }
  if (dependence.blobs > 0 && room < target.record.used_bytes()) {
    return refusal("it holds ", FormatSize(target.record.used_bytes()),
                   ", and the others have room for only ", FormatSize(room),
                   ". Add a target first");
  }
  if (!target.up && dependence.unreadable > 0) {
    return refusal("it is down, and ", DescribeUnreadable(dependence),
                   " without it. Start it first");
  }
  return absl::OkStatus();
}

// The stage that the action leads to.
absl::StatusOr<proto::TargetStage> Judge(const Administration& admin, const Target& target,
                                         proto::ChangeTarget::Action action,
                                         proto::AdminReply& reply) {
  using Change = proto::ChangeTarget;
  const bool removes =
      action == Change::REMOVE || action == Change::REMOVE_DEAD || action == Change::REPLACE;
  if (removes && (target.is_removed() || target.record.stage() == proto::STAGE_DRAINED))
    return proto::STAGE_REMOVED;
  if (target.is_removed())
    return Error(ENOENT,
                 target.Label() + " has been removed. Empty its directory, and add it anew");
  if (action == Change::REOPEN) return proto::STAGE_ACTIVE;
  if (action == Change::DRAIN && !target.is_active()) return target.record.stage();

  ASSIGN_OR_RETURN(const Dependence dependence, DependenceOn(admin, {target.id().value()}));
  if (action == Change::REMOVE && dependence.blobs > 0) {
    return Error(
        EBUSY, absl::StrCat(target.Label(), " still holds data: run `millrace target drain ",
                            target.id().value(), "` first or, if its drive is lost, pass --dead"));
  }
  if (action == Change::DRAIN || action == Change::REMOVE) {
    RETURN_IF_ERROR(admin.targets.CheckNotBehind());
    RETURN_IF_ERROR(CheckMayDrain(admin, target, dependence));
    return proto::STAGE_DRAINING;
  }
  if (dependence.unreadable == 0) return proto::STAGE_REMOVED;
  const std::string loss =
      absl::StrCat(DescribeUnreadable(dependence), " without ", target.Label());
  if (action == Change::REMOVE_DEAD && target.up) {
    return Error(EBUSY, absl::StrCat(loss, ", and it is up: run `millrace target drain ",
                                     target.id().value(), "` instead"));
  }
  reply.add_warnings(loss +
                     ". `millrace fsck` names their files, which come back if the drive does");
  return proto::STAGE_REMOVED;
}

}  // namespace

absl::Status Perform(const Administration& admin, const proto::ChangeTarget& request,
                     proto::AdminReply& reply) {
  using Change = proto::ChangeTarget;
  if (!Change::Action_IsValid(request.action()))
    return Error(ENOSYS, "this metad knows no such change to a target");
  const std::lock_guard lock(admin.changing);
  const std::vector<Target> targets = admin.targets.All();
  const auto target = std::ranges::find(targets, TargetId(request.target()), &Target::id);
  if (target == targets.end()) {
    return Error(ENOENT, absl::StrCat("there is no target ", request.target(),
                                      ": see `millrace target list`"));
  }
  ASSIGN_OR_RETURN(const proto::TargetStage stage, Judge(admin, *target, request.action(), reply));
  const bool changes = stage != target->record.stage();
  RETURN_IF_ERROR(admin.targets.Edit([&](Target& same) {
    if (same.id() != target->id()) return false;
    if (changes) same.record.set_stage(stage);
    if (request.action() == Change::REPLACE) same.up = false;
    if (request.action() == Change::REOPEN) same.record.clear_failing();
    if (changes && stage == proto::STAGE_ACTIVE) same.record.set_filling(true);
    return true;
  }));
  if (changes) spdlog::info("{} is now at {}", target->Label(), proto::TargetStage_Name(stage));
  if (changes || request.action() == Change::DRAIN) admin.healer.Wake();
  if (request.action() != Change::REMOVE || stage == proto::STAGE_REMOVED) return absl::OkStatus();
  return Error(EINPROGRESS, "clients may still be about to write to " + target->Label());
}

absl::Status Perform(const Administration& admin, const proto::PauseHost& request,
                     proto::AdminReply& reply) {
  if (absl::Seconds(request.seconds()) > kLongestPause)
    return Error(EINVAL, "a pause lasts 30 days at most");
  const std::lock_guard lock(admin.changing);
  TargetSet here;
  TargetSet paused;
  bool has_other_hosts = false;
  for (const Target& target : admin.targets.All()) {
    if (target.is_removed()) continue;
    const bool is_here = target.record.info().host() == request.host();
    has_other_hosts |= !is_here;
    if (is_here) here.insert(target.id().value());
    if (is_here || target.paused) paused.insert(target.id().value());
  }
  if (here.empty())
    return Error(ENOENT, "no target is on a host named " + Quote(request.host()) +
                             ": see `millrace target list`");
  if (request.seconds() > 0) {
    ASSIGN_OR_RETURN(const Dependence dependence, DependenceOn(admin, paused));
    const std::string loss =
        absl::StrCat(DescribeUnreadable(dependence), " while ", Quote(request.host()), " is away",
                     paused == here ? "" : ", along with the hosts that are paused already");
    if (dependence.unreadable > 0 && has_other_hosts && !request.force()) {
      return Error(EBUSY, loss + ". Wait until `millrace status` is ok, or pass --force");
    }
    if (dependence.unreadable > 0) reply.add_warnings(loss);
  }
  const int64_t until =
      admin.clock.WallNanos() + absl::ToInt64Nanoseconds(absl::Seconds(request.seconds()));
  return admin.targets.Edit([&](Target& target) {
    target.record.set_paused_until(request.seconds() == 0 ? 0 : until);
    return here.contains(target.id().value());
  });
}

}  // namespace millrace::metad
