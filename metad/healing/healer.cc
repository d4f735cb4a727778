#include "metad/healing/healer.h"

#include <algorithm>
#include <ranges>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "common/error.h"
#include "metad/targets/layout.h"
#include "spdlog/spdlog.h"

namespace millrace::metad {
namespace {

constexpr absl::Duration kBusyStep = absl::Milliseconds(10);
constexpr absl::Duration kIdleStep = absl::Milliseconds(200);
constexpr absl::Duration kLongestRetry = absl::Minutes(10);
constexpr uint32_t kPercentBesideClients = 10;
constexpr int kMaxMovesPerReply = 256;

absl::Status CheckDestinations(const Move& move, const Absences& absences) {
  for (const auto& [target, bytes] : move.incoming) {
    if (absences.down.contains(target) || absences.removed.contains(target)) {
      return Error(EHOSTDOWN, absl::StrCat("target ", target, " went away during a move"));
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<absl::Duration> Healer::Step() {
  if (targets_.IsBehind()) return kIdleStep;
  const std::lock_guard lock(mutex_);
  const std::vector<Target> targets = targets_.All();
  Planner planner(targets);
  if (planner.situation() != situation_) {
    RETURN_IF_ERROR(CallOffHopeless(planner.situation()));
    situation_ = planner.situation();
    in_round_ = false;
    woken_ = true;
    emptied_.clear();
    retries_.clear();
    stuck_ = {};
  }
  RETURN_IF_ERROR(TendLeavers(targets));
  size_t moves = 0;
  {
    Transaction transaction(store_);
    for (const auto& [id, move] : blobs_.moves().all(transaction)) planner.Note(move);
    moves = blobs_.moves().all(transaction).size();
  }
  RETURN_IF_ERROR(MendBadCopies(planner));

  if (in_round_ && round_.is_planned && begun_.empty()) RETURN_IF_ERROR(EndRound());
  if (!in_round_) StartRound(planner, targets);
  if (!std::exchange(busy_, in_round_ || moves > 0)) {
    bytes_done_ = 0;
    busy_since_ = clock_.Now();
  }
  if (!in_round_ || round_.is_planned || (round_.working_on && planner.IsSaturated()))
    return busy_ ? kBusyStep : kIdleStep;
  RETURN_IF_ERROR(ContinueRound(planner));
  return absl::Milliseconds(1);  // Commits need the blob lock too.
}

void Healer::Wake() {
  const std::lock_guard lock(mutex_);
  woken_ = true;
  round_.emptied.clear();
  emptied_.clear();
  retries_.clear();
  stuck_ = {};
}

absl::Status Healer::CallOffHopeless(const Planner::Situation& now) {
  // What has become most urgent must not queue behind what was planned before.
  const bool more_are_dead = situation_ && !std::ranges::includes(situation_->dead, now.dead);
  const auto is_open = [&](uint32_t target) { return now.open.contains(target); };
  Transaction transaction(store_);
  for (const auto& [id, move] : blobs_.moves().all(transaction)) {
    if (more_are_dead || !is_open(move.record.worker()) ||
        !std::ranges::all_of(std::views::keys(move.incoming), is_open)) {
      blobs_.moves().CallOff(transaction, move);
    }
  }
  return transaction.Commit();
}

absl::Status Healer::TendLeavers(std::span<const Target> targets) {
  for (const Target& target : targets) {
    if (target.is_active()) continue;
    bool has_orders = false;
    {
      Transaction transaction(store_);
      has_orders = blobs_.orders().HasOrdersFor(transaction, target.id());
    }
    if (target.is_gone() && has_orders) {
      // If it ever comes back, it sweeps.
      ASSIGN_OR_RETURN(const DeleteOrders orders, blobs_.orders().Exchange(target.id(), {}));
      RETURN_IF_ERROR(blobs_.orders().Exchange(target.id(), orders).status());
    }
    if (!emptied_.contains(target.id().value()) || (has_orders && target.up)) continue;
    RETURN_IF_ERROR(targets_.Edit([&](Target& same) {
      if (same.id() != target.id() || same.record.stage() != proto::STAGE_DRAINING) return false;
      same.record.set_stage(proto::STAGE_DRAINED);
      return true;
    }));
    spdlog::info("{} is drained", target.Label());
    emptied_.erase(target.id().value());
  }
  return absl::OkStatus();
}

void Healer::Begin(Transaction& transaction, Planner& planner, const proto::StoredBlob& blob,
                   Move move, std::optional<Urgency> urgency) {
  planner.Note(move);
  if (urgency)
    transaction.OnCommit(
        [this, id = BlobId(blob.record().id()), urgency = *urgency] { begun_[id] = urgency; });
  blobs_.moves().Begin(transaction, blob, std::move(move));
}

absl::Status Healer::MendBadCopies(Planner& planner) {
  Transaction transaction(store_);
  const auto& moves = blobs_.moves().all(transaction);
  const auto& bad_blobs = blobs_.census().bad_blobs(transaction);
  // A release ends a move without a word to us.
  absl::erase_if(begun_, [&](const auto& begun) { return !moves.contains(begun.first); });
  std::erase_if(retries_, [&](const auto& retry) { return !bad_blobs.contains(retry.first); });
  const absl::Duration now = clock_.Now();
  for (const auto& [id, bad] : bad_blobs) {
    if (planner.IsSaturated()) break;
    Retry& retry = retries_[id];
    if (moves.contains(id) || now < retry.at) continue;
    proto::StoredBlob blob;
    RETURN_IF_ERROR(transaction.view().Load(Key(Table::kBlobs, id), blob));
    absl::StatusOr<Move> move =
        planner.Repair(blob.record(), bad.copies, /*distrust=*/retry.failures % 2 == 1);
    if (move.ok()) {
      Begin(transaction, planner, blob, *std::move(move), std::nullopt);
    } else {
      retry = {.at = now + absl::Seconds(10),
               .failures = 2,
               .because = std::string(move.status().message())};
    }
  }
  return transaction.Commit();
}

void Healer::NoteEnded(const Move& move, const absl::Status& outcome) {
  const BlobId id(move.from.id());
  if (outcome.ok()) bytes_done_ += move.bytes;
  if (const auto retry = retries_.find(id); retry != retries_.end()) {
    const int failures = outcome.ok() ? 0 : retry->second.failures + 1;
    const absl::Duration pause =
        std::min(absl::Milliseconds(100) * ((1 << std::min(failures, 16)) - 1), kLongestRetry);
    retry->second = {.at = clock_.Now() + pause,
                     .failures = failures,
                     .because = std::string(outcome.message())};
  }
  const auto begun = begun_.extract(id);
  if (begun.empty()) {
    woken_ |= !situation_ || !situation_->leaving.empty() ||
              blobs_.moves().conversions() != 0;  // Rounds pass over a blob that is moving.
    return;
  }
  if (outcome.ok()) {
    round_.progressed = true;
    Tally& left = round_.left[begun.mapped()];
    left.blobs -= std::min<uint64_t>(left.blobs, 1);
    left.bytes -= std::min(left.bytes, move.bytes);
  } else if (begun.mapped().need != Need::kRebalance) {
    round_.stuck.AddOne(outcome.message());
  }
}

absl::Status Healer::End(TargetId worker, const proto::MoveResult& result,
                         const Absences& absences) {
  Transaction transaction(store_);
  MoveTable& table = blobs_.moves();
  const BlobId id(result.blob());
  const auto found = table.all(transaction).find(id);
  if (found == table.all(transaction).end()) return absl::OkStatus();
  const Move move = found->second;
  if (move.record.to().generation() != result.generation() ||
      move.record.worker() != worker.value())
    return absl::OkStatus();

  absl::Status outcome = CheckDestinations(move, absences);
  if (result.has_error()) {
    outcome = Error(EIO, "a move failed: " + PlainFailure(result.error().message()));
  }
  if (outcome.ok()) {
    RETURN_IF_ERROR(table.Swap(transaction, move));
    proto::Layout wanted;
    ASSIGN_OR_RETURN(const bool converts,
                     transaction.view().Find(Key(Table::kConversions, id), wanted));
    if (converts && Conforms(move.record.to(), wanted))
      RETURN_IF_ERROR(table.SetConversion(transaction, id, nullptr));
  } else {
    table.CallOff(transaction, move);
  }
  RETURN_IF_ERROR(transaction.Commit());
  NoteEnded(move, outcome);
  return absl::OkStatus();
}

absl::Status Healer::Exchange(TargetId target, const proto::Heartbeat& heartbeat,
                              proto::HeartbeatReply& reply) {
  if (targets_.IsBehind()) return absl::OkStatus();
  size_t errors = heartbeat.drive_errors();
  for (const proto::ChunkCopy& copy : heartbeat.bad_copies()) {
    Transaction transaction(store_);
    // A damaged record must not keep the target from being heard.
    const bool is_news =
        blobs_.census()
            .NoteBadCopy(transaction, BlobId(copy.blob()), copy.chunk(), TargetId(copy.target()))
            .value_or(false);
    RETURN_IF_ERROR(transaction.Commit());
    if (is_news && copy.target() == target.value()) ++errors;
  }
  targets_.NoteErrors(target, errors);

  const std::lock_guard lock(mutex_);
  for (const proto::MoveResult& result : heartbeat.moved())
    RETURN_IF_ERROR(End(target, result, targets_.FindAbsences()));
  reply.set_hurry(busy_);
  Transaction transaction(store_);
  std::vector<const Move*> moves;
  for (const auto& [id, move] : blobs_.moves().all(transaction)) {
    if (move.record.worker() == target.value()) moves.push_back(&move);
  }
  // A target goes by this order, and no repair is to wait for S3.
  std::ranges::stable_partition(moves, [](const Move* move) { return !move->from.has_tier(); });
  for (const Move* move : moves | std::views::take(kMaxMovesPerReply)) {
    proto::MoveOrder& order = *reply.add_moves();
    *order.mutable_from() = move->from;
    *order.mutable_to() = move->record.to();
    *order.mutable_rewrite() = move->record.rewrite();
  }
  if (reply.moves().empty()) return absl::OkStatus();
  reply.set_move_percent(targets_.ClientsAreBusy() ? kPercentBesideClients : 100);
  reply.set_targets_version(
      targets_.Describe(heartbeat.targets_version(), *reply.mutable_targets()));
  return absl::OkStatus();
}

proto::ClusterStatus::Work Healer::Report() {
  const std::lock_guard lock(mutex_);
  proto::ClusterStatus::Work work;
  if (targets_.IsBehind()) return work;
  for (const auto& [urgency, left] : round_.left) {
    if (urgency.need == Need::kRepair) work.set_repair_blobs(work.repair_blobs() + left.blobs);
    if (urgency.need == Need::kDrain) work.set_drain_blobs(left.blobs);
    work.set_bytes_left(work.bytes_left() + left.bytes);
  }
  work.set_convert_blobs(blobs_.moves().conversions());
  work.set_rebalancing(round_.rebalances && (in_round_ || round_.progressed));
  work.set_surveying(woken_ || conversion_requests_ != blobs_.moves().conversion_requests() ||
                     (in_round_ && !round_.working_on) ||
                     Planner(targets_.All()).situation() != situation_);

  Stuck stuck = stuck_;
  for (const auto& [id, retry] : retries_) {
    if (retry.failures >= 2) stuck.AddOne(retry.because);
  }
  work.set_stuck_blobs(stuck.blobs);
  work.set_stuck_because(stuck.because);
  Transaction transaction(store_);
  work.set_repair_blobs(work.repair_blobs() + blobs_.census().bad_blobs(transaction).size());

  if (!busy_) return work;
  work.set_bytes_done(bytes_done_);
  if (bytes_done_ == 0) return work;
  const double share = static_cast<double>(work.bytes_left()) / static_cast<double>(bytes_done_);
  work.set_seconds_left(absl::ToInt64Seconds((clock_.Now() - busy_since_) * share));
  return work;
}

}  // namespace millrace::metad
