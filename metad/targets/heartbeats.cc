// The part of TargetTable that takes in heartbeats.

#include <spdlog/spdlog.h>

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "common/error.h"
#include "common/host_port.h"
#include "common/limits.h"
#include "common/text.h"
#include "metad/store/transaction.h"
#include "metad/targets/target_table.h"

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
  target.metrics = AddressOrNothing(heartbeat.metrics());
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

}  // namespace millrace::metad
