#include "metad/targets/target_table.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <ranges>
#include <string_view>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "common/error.h"
#include "common/limits.h"
#include "common/stripes.h"
#include "common/text.h"
#include "metad/store/transaction.h"
#include "metad/targets/layout.h"

namespace millrace::metad {
namespace {

constexpr size_t kMaxTargets = 4096;
constexpr size_t kMaxInfoBytes = 2 * kKiB;  // All targets' together must fit a message.
constexpr size_t kMaxRemarks = 8;
constexpr absl::Duration kUsageStoredEvery = absl::Seconds(10);

proto::TargetInfo InfoOf(TargetId id, const proto::Heartbeat& heartbeat) {
  proto::TargetInfo info;
  info.set_id(id.value());
  info.set_name(heartbeat.name());
  info.set_host(heartbeat.host());
  *info.mutable_address() = heartbeat.address();
  *info.mutable_more_addresses() = heartbeat.more_addresses();
  return info;
}

std::vector<std::string> Remarks(const google::protobuf::RepeatedPtrField<std::string>& all) {
  std::vector<std::string> kept;
  for (const std::string& remark : all) {
    if (kept.size() == kMaxRemarks) break;
    kept.push_back(remark.size() <= kKiB ? remark : Quote(remark.substr(0, kKiB)));
  }
  return kept;
}

}  // namespace

uint64_t Target::free_bytes() const {
  return record.capacity_bytes() - std::min(record.used_bytes(), record.capacity_bytes());
}

bool Target::HasRoomFor(uint64_t bytes) const { return free_bytes() >= bytes || (up && !heard); }

proto::TargetInfo Target::Info() const {
  proto::TargetInfo info = record.info();
  info.set_up(up);
  info.set_closed(!is_active());
  info.set_gone(is_gone());
  return info;
}

std::string Target::Label() const {
  const proto::TargetInfo& info = record.info();
  return absl::StrCat("target ", info.id(), " (", Quote(info.name()), " on ", Quote(info.host()),
                      ")");
}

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

absl::StatusOr<TargetId> TargetTable::Identify(const proto::Heartbeat& heartbeat) const {
  TargetId id(heartbeat.target());
  if (id) {
    const auto known = targets_.find(id);
    // A restored store knows nothing of the targets that joined after its backup.
    if (known == targets_.end() && id.value() >= store_.header().least_target()) {
      return Error(ENOENT, absl::StrCat("this metad never registered target ", id.value(),
                                        ". Was it started on an empty or an old directory?"));
    }
    if (known != targets_.end() && known->second.record.drive() != heartbeat.drive()) {
      return Error(EEXIST, absl::StrCat("target ", id.value(), " is another drive, ",
                                        Quote(known->second.record.info().name())));
    }
  }
  for (const auto& [other_id, other] : targets_) {
    const std::string& provider = other.record.info().address().provider();
    if (other.record.drive() == heartbeat.drive()) {
      id = other_id;
    } else if (other.up && other.heard && provider != heartbeat.address().provider()) {
      return Error(EPROTOTYPE, absl::StrCat("the other targets use the provider ", Quote(provider),
                                            ", not ", Quote(heartbeat.address().provider()),
                                            ": give them all the same --provider"));
    }
  }
  if (id) return id;
  if (targets_.size() >= kMaxTargets) {
    return Error(ENOSPC, absl::StrCat("a cluster has at most ", kMaxTargets, " targets"));
  }
  return TargetId(std::max(store_.header().least_target(),
                           targets_.empty() ? 1 : targets_.rbegin()->first.value() + 1));
}

absl::Status TargetTable::Update(TargetId id, const proto::Heartbeat& heartbeat) {
  const auto known = targets_.find(id);
  const bool is_new = known == targets_.end();
  Target target = is_new ? Target() : known->second;
  proto::TargetRecord& record = target.record;
  const absl::Duration now = clock_.Now();

  proto::TargetInfo info = InfoOf(id, heartbeat);
  const bool moved = info.SerializeAsString() != record.info().SerializeAsString();
  const bool ran_ahead = !record.ahead() && !record.to_trust() &&
                         heartbeat.journal_position() > store_.syncer().durable_position();
  // --trust-metad makes a target forget the position that it has seen.
  const bool trusts_again = (record.ahead() && heartbeat.journal_position() == 0) ||
                            (record.to_trust() && heartbeat.trusts());
  const bool usage_is_due = heartbeat.used_bytes() != target.stored_used_bytes &&
                            now - target.stored_at >= kUsageStoredEvery;
  *record.mutable_info() = std::move(info);
  record.set_drive(heartbeat.drive());
  record.set_path(heartbeat.path());
  record.set_used_bytes(heartbeat.used_bytes());
  record.set_capacity_bytes(heartbeat.capacity_bytes());
  record.set_ahead((record.ahead() && !trusts_again) || ran_ahead);
  if (trusts_again) record.clear_to_trust();
  if (is_new) record.set_filling(true);
  if (moved || ran_ahead || trusts_again || usage_is_due) {
    Transaction transaction(store_);
    transaction.Put(Key(Table::kTargets, id), record);
    // A known target goes on serving reads while metad cannot write.
    const absl::Status stored = transaction.Commit();
    if (is_new && !stored.ok()) return Error(EAGAIN, stored.message());
    target.stored_at = now;
    target.stored_used_bytes = record.used_bytes();
  }

  const bool up = !heartbeat.stopping();
  if (moved || up != target.up) {
    ++version_;
    spdlog::info("target {} ({}) is {}", id, Quote(heartbeat.name()), up ? "up" : "stopping");
  }
  if (ran_ahead) spdlog::error("target {} has seen later metadata than this metad has", id);
  target.must_sweep |= trusts_again || (target.is_gone() && up);
  if (heartbeat.serves_clients()) target.served_clients_at = now;
  target.up = up;
  target.heard = true;
  target.version = heartbeat.version().size() <= kMaxNameLength ? heartbeat.version() : "";
  target.heard_at = now;
  target.problems = Remarks(heartbeat.problems());
  target.warnings = Remarks(heartbeat.warnings());
  Refresh(target);
  targets_.insert_or_assign(id, std::move(target));
  return absl::OkStatus();
}

absl::StatusOr<TargetId> TargetTable::Hear(const proto::Heartbeat& heartbeat) {
  if (heartbeat.drive().empty() || heartbeat.drive().size() > kMaxNameLength ||
      heartbeat.path().size() > kMaxPathLength ||
      InfoOf(TargetId(), heartbeat).ByteSizeLong() > kMaxInfoBytes) {
    return Error(EINVAL, "the heartbeat names no drive, or one of its names is too long");
  }
  const std::lock_guard lock(mutex_);
  ASSIGN_OR_RETURN(const TargetId id, Identify(heartbeat));
  RETURN_IF_ERROR(Update(id, heartbeat));
  return id;
}

void TargetTable::Instruct(TargetId id, proto::HeartbeatReply& reply) {
  const std::lock_guard lock(mutex_);
  Target& target = targets_.at(id);
  reply.set_trust(target.record.to_trust());
  reply.set_sweep(std::exchange(target.must_sweep, false));
}

void TargetTable::NoteErrors(TargetId id, size_t count) {
  if (count == 0) return;
  const absl::Duration now = clock_.Now();
  // If this cannot be stored, the next error tries again.
  Edit([&](Target& target) {
    if (target.id() != id || target.record.failing()) return false;
    std::erase_if(target.errors_at, [&](absl::Duration at) { return now - at > absl::Hours(1); });
    target.errors_at.insert(target.errors_at.end(), std::min(count, kFailingErrors), now);
    if (target.errors_at.size() < kFailingErrors) return true;
    spdlog::error("{} keeps failing, and is taken out of placement", target.Label());
    target.errors_at.clear();
    target.record.set_failing(true);
    return true;
  }).IgnoreError();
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
