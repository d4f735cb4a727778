#include "metad/tiers/tiering.h"

#include <algorithm>
#include <ranges>

#include "common/error.h"
#include "metad/targets/stored_blob.h"

namespace millrace::metad {
namespace {

constexpr absl::Duration kTieringAtWork = absl::Milliseconds(2);  // Commits need the blob lock too.
constexpr absl::Duration kTieringAwaits = absl::Milliseconds(20);
constexpr absl::Duration kTieringIdles = absl::Milliseconds(200);
constexpr int kMaxFetchedHeeded = 4096;

}  // namespace

absl::Status Tiering::Load() {
  const std::lock_guard lock(mutex_);
  RETURN_IF_ERROR(tiers_.Load());
  RETURN_IF_ERROR(objects_.Load());
  RETURN_IF_ERROR(offloader_.Load());
  return policies_.Load();
}

TargetSet Tiering::Workers() const {
  TargetSet workers;
  for (const Target& target : targets_.All()) {
    const uint32_t id = target.id().value();
    if (target.up && !target.is_removed() && !unable_.contains(id)) workers.insert(id);
  }
  return workers;
}

absl::StatusOr<absl::Duration> Tiering::Step() {
  const std::lock_guard lock(mutex_);
  if (tiers_.all().empty() || targets_.IsBehind()) return kTieringIdles;
  const TargetSet workers = Workers();
  absl::Status status;
  bool has_more = false;
  for (const absl::StatusOr<bool>& step :
       {policies_.Step(), offloader_.Step(workers, /*expected=*/policies_.is_walking()),
        objects_.Recount()}) {
    status.Update(step.status());
    has_more |= step.value_or(false);
  }
  status.Update(objects_.FindDue(workers));
  RETURN_IF_ERROR(status);
  if (has_more) return kTieringAtWork;
  return offloader_.is_busy() ? kTieringAwaits : kTieringIdles;
}

void Tiering::FindDeparted(const proto::TierReport& report, proto::TierOrders& orders) const {
  proto::StoredBlob blob;
  for (const proto::BlobInObject& place : report.fetched() | std::views::take(kMaxFetchedHeeded)) {
    if (FindBlob(store_.latest(), BlobId(place.blob()), blob).value_or(false) &&
        blob.record().tier().object() != place.object()) {
      *orders.add_departed() = place;
    }
  }
}

void Tiering::NoteContacts(const proto::TierReport& report) {
  proto::StoredBlob blob;
  for (const auto& contact : report.contacts() | std::views::take(kMaxFetchedHeeded)) {
    if (!contact.has_missed()) {
      tiers_.NoteContact(contact.tier(), contact.failure());
    } else if (FindBlob(store_.latest(), BlobId(contact.missed().blob()), blob).value_or(false) &&
               blob.record().tier().object() == contact.missed().object()) {
      tiers_.NoteMissing(contact.tier(), contact.failure());
    }
  }
}

absl::Status Tiering::Exchange(TargetId target, const proto::Heartbeat& heartbeat,
                               proto::HeartbeatReply& reply) {
  const std::lock_guard lock(mutex_);
  if (!heartbeat.has_tiers()) {
    unable_.insert(target.value());
    return absl::OkStatus();
  }
  unable_.erase(target.value());
  const proto::TierReport& report = heartbeat.tiers();
  proto::TierOrders& orders = *reply.mutable_tiers();
  orders.set_tiers_version(tiers_.version());
  if (report.tiers_version() != tiers_.version()) {
    for (const auto& [id, tier] : tiers_.all()) *orders.add_tiers() = tier.record.tier();
  }
  NoteContacts(report);
  orders.set_read_period_seconds(policies_.read_period_seconds());
  if (tiers_.all().empty() || !targets_.MayDeleteOn(target) || targets_.IsBehind()) {
    return absl::OkStatus();
  }

  // Reads come first, so that they hold back a swap. A target goes on while metad cannot write.
  policies_.NoteReads(report.read()).IgnoreError();
  RETURN_IF_ERROR(offloader_.Exchange(target, report, orders));
  RETURN_IF_ERROR(objects_.Exchange(target, report, orders));
  FindDeparted(report, orders);
  if (offloader_.is_busy() || objects_.has_due()) reply.set_hurry(true);
  if (!orders.uploads().empty() && reply.moves().empty()) {
    reply.set_targets_version(
        targets_.Describe(heartbeat.targets_version(), *reply.mutable_targets()));
  }
  return absl::OkStatus();
}

void Tiering::Report(bool with_policies, proto::ClusterStatus& status) {
  const std::lock_guard lock(mutex_);
  for (const auto& [id, tier] : tiers_.all()) {
    proto::TierStatus& entry = *status.add_tiers();
    const proto::Tier& settings = tier.record.tier();
    proto::Tier& shown = *entry.mutable_tier();
    shown.set_id(id);
    shown.set_name(settings.name());
    shown.set_url(settings.url());
    shown.set_endpoint(settings.endpoint());
    *entry.mutable_usage() = tier.record.usage();
    entry.set_waiting_blobs(tier.wishes);
    entry.set_dead_objects(tier.dead_objects);
    for (const auto* failures : {&tier.missing, &tier.uploads, &tier.others}) {
      if (entry.trouble().empty()) entry.set_trouble(tiers_.TroubleOf(*failures));
    }
    if (with_policies) {
      for (const proto::TierPolicy& policy : policies_.Of(id)) *entry.add_policies() = policy;
    }
    if (entry.trouble().empty()) continue;
    status.set_health(std::max(status.health(), proto::ClusterStatus::DEGRADED));
    status.add_problems("requests to S3 keep failing: " + entry.trouble());
  }
}

absl::Status Tiering::ForgetUploads() {
  const std::lock_guard lock(mutex_);
  RETURN_IF_ERROR(offloader_.Forget());
  return objects_.ForgetAbandoned();
}

}  // namespace millrace::metad
