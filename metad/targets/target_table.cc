#include "metad/targets/target_table.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <ranges>
#include <string_view>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "common/error.h"
#include "common/stripes.h"
#include "common/text.h"
#include "metad/store/transaction.h"
#include "metad/targets/layout.h"

namespace millrace::metad {

TargetTable::TargetTable(Store& store, const Clock& wall, const AwakeClock& clock,
                         absl::Duration repair_delay)
    : store_(store),
      wall_(wall),
      clock_(clock),
      repair_delay_(repair_delay),
      version_(store.epoch_start()),
      placement_(version_) {}

absl::Status TargetTable::Load() {
  const std::lock_guard lock(mutex_);
  return store_.latest().ForEach<proto::TargetRecord>(
      Table::kTargets, [&](std::string_view key, const proto::TargetRecord& record) {
        if (record.info().id() != KeyNumber(key, 0)) return Damaged(key);
        Target& target = targets_[TargetId(record.info().id())];
        target.record = record;
        target.heard_at = clock_.Now();
        target.stored_used_bytes = record.used_bytes();
        target.up = !target.is_removed();
        Refresh(target);
        return absl::OkStatus();
      });
}

void TargetTable::Refresh(Target& target) {
  const absl::Duration silence = clock_.Now() - target.heard_at;
  if (target.up && silence >= kOverdue) {
    target.up = false;
    ++version_;
    spdlog::warn("target {} ({}) is down", target.id(), Quote(target.record.info().name()));
  }
  target.paused = target.record.paused_until() > wall_.WallNanos();
  target.given_up = !target.up && !target.paused && silence >= repair_delay_;
}

void TargetTable::KeepTime() {
  const std::lock_guard lock(mutex_);
  for (auto& [id, target] : targets_) Refresh(target);
}

absl::Status TargetTable::Edit(absl::FunctionRef<bool(Target&)> edit) {
  const std::lock_guard lock(mutex_);
  Transaction transaction(store_);
  for (auto& [id, target] : targets_) {
    Target edited = target;
    if (!edit(edited)) continue;
    transaction.Put(Key(Table::kTargets, id), edited.record);
    transaction.OnCommit([this, &target, edited] {
      if (edited.record.stage() != target.record.stage() || edited.up != target.up) ++version_;
      target = edited;
      Refresh(target);
    });
  }
  return transaction.Commit();
}

absl::StatusOr<std::vector<proto::BlobRecord>> TargetTable::Place(const proto::Allocate& request,
                                                                  uint32_t count) {
  const proto::Layout& layout = request.layout();
  RETURN_IF_ERROR(CheckLayout(layout));
  const absl::flat_hash_set<uint32_t> full(request.full().begin(), request.full().end());
  const absl::flat_hash_set<uint32_t> unreachable(request.unreachable().begin(),
                                                  request.unreachable().end());

  const std::lock_guard lock(mutex_);
  const uint32_t needed = TargetsNeeded(layout);
  std::vector<Candidate> candidates;
  std::vector<Candidate> last_resorts;
  absl::flat_hash_map<std::string_view, uint32_t> hosts;
  size_t active = 0;
  size_t with_room = 0;
  for (const auto& [id, target] : targets_) {
    if (!target.is_active()) continue;
    ++active;
    if (full.contains(id.value()) || !target.HasRoomFor(layout.chunk_size())) continue;
    ++with_room;
    if (!target.up || unreachable.contains(id.value())) continue;
    const uint32_t host =
        hosts.try_emplace(target.record.info().host(), hosts.size()).first->second;
    (target.is_last_resort() ? last_resorts : candidates)
        .push_back({.id = id, .host = host, .free_bytes = target.free_bytes()});
  }
  if (candidates.size() < needed)
    candidates.insert(candidates.end(), last_resorts.begin(), last_resorts.end());
  RETURN_IF_ERROR(CheckEnoughTargets(layout, active, ENOSPC));
  if (with_room < needed) {
    return Error(ENOSPC, absl::StrCat("the cluster is full: ", with_room,
                                      " of its targets have room, and the layout needs ", needed));
  }
  if (candidates.size() < needed) {
    return Error(EAGAIN, absl::StrCat("too few targets are reachable: ", candidates.size(),
                                      ", and the layout needs ", needed));
  }

  std::vector<proto::BlobRecord> blobs(count, EmptyBlob(layout));
  for (proto::BlobRecord& blob : blobs) {
    for (const TargetId id : layout.data_shards() != 0
                                 ? placement_.PlaceStripe(candidates, needed)
                                 : placement_.Place(candidates, needed, layout.stripe_width())) {
      blob.add_targets(id.value());
    }
  }
  return blobs;
}

absl::Status TargetTable::CheckCommit(const proto::BlobRecord& blob) {
  const std::lock_guard lock(mutex_);
  TargetSet gone;
  for (const uint32_t id : blob.targets()) {
    const auto target = targets_.find(TargetId(id));
    if (target == targets_.end() || target->second.is_gone()) gone.insert(id);
    if (target == targets_.end() || target->second.is_removed() || target->second.given_up)
      late_commits_ = true;
  }
  if (gone.empty() || IsReadable(blob, gone)) return absl::OkStatus();
  return Error(ENXIO, absl::StrCat("target ", *gone.begin(), " has left the cluster"));
}

size_t TargetTable::active_count() const {
  const std::lock_guard lock(mutex_);
  return std::ranges::count_if(std::views::values(targets_), &Target::is_active);
}

Absences TargetTable::FindAbsences() const {
  const std::lock_guard lock(mutex_);
  Absences absences;
  for (const auto& [id, target] : targets_) {
    if (!target.up) absences.down.insert(id.value());
    if (target.is_removed()) absences.removed.insert(id.value());
  }
  return absences;
}

bool TargetTable::ClientsAreBusy() const {
  const std::lock_guard lock(mutex_);
  const absl::Duration since = clock_.Now() - absl::Seconds(1);
  return std::ranges::any_of(
      targets_, [&](const auto& target) { return target.second.served_clients_at > since; });
}

bool TargetTable::IsBehind() const {
  const std::lock_guard lock(mutex_);
  return store_.is_restored() ||
         std::ranges::any_of(std::views::values(targets_), [](const Target& target) {
           return target.record.ahead() && !target.is_gone();
         });
}

absl::Status TargetTable::CheckNotBehind() const {
  if (!IsBehind()) return absl::OkStatus();
  return Error(
      EBUSY, "nothing is moved until `millrace fsck --repair` has accepted the restored metadata");
}

std::vector<Target> TargetTable::All() const {
  const std::lock_guard lock(mutex_);
  const auto all = std::views::values(targets_);
  return {all.begin(), all.end()};
}

bool TargetTable::MayDeleteOn(TargetId id) const {
  const std::lock_guard lock(mutex_);
  const auto found = targets_.find(id);
  return found != targets_.end() && found->second.heard && !found->second.record.ahead() &&
         !found->second.record.to_trust() && !store_.is_restored();
}

uint64_t TargetTable::Describe(
    uint64_t known_version, google::protobuf::RepeatedPtrField<proto::TargetInfo>& targets) const {
  const std::lock_guard lock(mutex_);
  if (known_version != version_) {
    for (const auto& [id, target] : targets_) targets.Add(target.Info());
  }
  return version_;
}

}  // namespace millrace::metad
