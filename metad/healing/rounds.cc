// The part of Healer that goes through the blobs.

#include <algorithm>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "common/error.h"
#include "common/stripes.h"
#include "metad/healing/healer.h"
#include "metad/targets/layout.h"
#include "metad/targets/stored_blob.h"

namespace millrace::metad {
namespace {

constexpr int kBlobsPerTurn = 1024;
constexpr double kUnevenSpread = 0.1;
// Unevenness that writes and deletes bring about often goes away by itself.
constexpr absl::Duration kUnevenFor = absl::Seconds(30);
constexpr absl::Duration kBetweenBalances = absl::Minutes(10);
// After rounds that get nowhere.
constexpr absl::Duration kShortestRest = absl::Milliseconds(250);
constexpr absl::Duration kLongestRest = absl::Minutes(1);
constexpr absl::Duration kLongestRestInDrain = absl::Seconds(2);

// What the blob's conversion would write, or 0 if it awaits none that can be done.
uint64_t BytesToConvert(const View& view, const Planner& planner, const proto::BlobRecord& blob) {
  proto::Layout layout;
  if (!view.Find(Key(Table::kConversions, blob.id()), layout).value_or(false) ||
      !CheckLayout(layout).ok()) {
    return 0;
  }
  const absl::StatusOr<Move> move = planner.Convert(blob, layout);
  return move.ok() ? move->bytes : 0;
}

}  // namespace

bool Healer::WantsRebalancing(const Planner& planner, std::span<const Target> targets) {
  const absl::Duration now = clock_.Now();
  uneven_since_ =
      planner.Spread() > kUnevenSpread ? std::min(uneven_since_, now) : absl::InfiniteDuration();
  balance_due_ |=
      now >= std::max(next_balance_, uneven_since_ + kUnevenFor) ||
      std::ranges::any_of(targets, [](const Target& target) { return target.record.filling(); });
  // A target that may yet come back would upset the sums.
  const Planner::Situation& situation = planner.situation();
  const auto is_unknown = [&](const Target& target) {
    return target.is_active() && !situation.dead.contains(target.id().value()) &&
           (!target.up || !target.heard);
  };
  return balance_due_ && std::ranges::none_of(targets, is_unknown);
}

void Healer::StartRound(const Planner& planner, std::span<const Target> targets) {
  const uint64_t requests = blobs_.moves().conversion_requests();
  woken_ |= targets_.TakeLateCommits();
  woken_ |= std::exchange(conversion_requests_, requests) != requests;
  if (woken_) rest_ = absl::ZeroDuration();
  const bool rebalances = WantsRebalancing(planner, targets);
  if (!std::exchange(woken_, false) && clock_.Now() < next_round_ && !rebalances) return;
  round_ = {.rebalances = rebalances};
  begun_.clear();
  next_round_ = absl::InfiniteDuration();
  in_round_ =
      rebalances || !planner.situation().leaving.empty() || blobs_.moves().conversions() != 0;
  Transaction transaction(store_);
  for (const Target& target : targets) {
    // Nothing more is placed on it, so from here on the survey misses no blob that names it.
    if (target.record.stage() == proto::STAGE_DRAINING &&
        !blobs_.IsPromised(transaction, target.id())) {
      round_.emptied.insert(target.id().value());
    }
  }
}

void Healer::Survey(const Planner& planner, const proto::BlobRecord& blob) {
  if (const std::optional<Urgency> urgency = planner.UrgencyOf(blob)) {
    Tally& tally = round_.left[*urgency];
    ++tally.blobs;
    tally.bytes += planner.BytesLeaving(blob);
    for (const uint32_t target : blob.targets()) round_.emptied.erase(target);
  }
  for (int slot = 0; round_.rebalances && slot < blob.targets_size(); ++slot) {
    round_.loads[blob.targets(slot)] += LoadOfColumn(blob, slot / blob.copies()).bytes;
  }
}

void Healer::PlanFor(Transaction& transaction, Planner& planner, const proto::StoredBlob& blob) {
  if (blobs_.moves().all(transaction).contains(BlobId(blob.record().id()))) return;
  if (round_.working_on == Urgency{.need = Need::kRebalance}) {
    if (std::optional<Move> move = planner.Rebalance(blob.record(), round_.loads)) {
      Begin(transaction, planner, blob, *std::move(move), round_.working_on);
    }
  } else if (planner.UrgencyOf(blob.record()) == round_.working_on) {
    absl::StatusOr<Move> move = planner.Repair(blob.record());
    if (move.ok()) return Begin(transaction, planner, blob, *std::move(move), round_.working_on);
    round_.stuck.AddOne(move.status().message());
  }
}

absl::Status Healer::PlanConversion(Transaction& transaction, Planner& planner, BlobId id,
                                    std::string_view value) {
  if (blobs_.moves().all(transaction).contains(id)) return absl::OkStatus();
  proto::Layout layout;
  proto::StoredBlob blob;
  if (!layout.ParseFromString(value) || !CheckLayout(layout).ok() ||
      !FindBlob(transaction.view(), id, blob).value_or(false) || Conforms(blob.record(), layout)) {
    return blobs_.moves().SetConversion(transaction, id, nullptr);
  }
  absl::StatusOr<Move> move = planner.Convert(blob.record(), layout);
  if (blob.record().has_tier() && blob.recall_is_optional() &&
      !(move.ok() && planner.LeavesRoom(*move))) {
    return blobs_.moves().SetConversion(transaction, id, nullptr);  // Its next read asks again.
  }
  if (move.ok()) {
    Begin(transaction, planner, blob, *std::move(move), round_.working_on);
  } else {
    round_.stuck.AddOne(move.status().message());
  }
  return absl::OkStatus();
}

absl::Status Healer::ContinueRound(Planner& planner) {
  const bool converts = round_.working_on == Urgency{.need = Need::kConvert};
  const Table table = converts ? Table::kConversions : Table::kBlobs;
  Transaction transaction(store_);
  transaction.LockBlobs();
  int budget = kBlobsPerTurn;
  bool has_more = false;
  proto::StoredBlob blob;
  const auto visit = [&](std::string_view key, std::string_view value) -> absl::StatusOr<bool> {
    const BlobId id(KeyNumber(key, 0));
    round_.cursor = id.value() + 1;
    if (converts) {
      RETURN_IF_ERROR(PlanConversion(transaction, planner, id, value));
    } else if (!blob.ParseFromString(value) || !IsWellFormed(blob.record())) {
      round_.emptied.clear();
      if (!round_.working_on) round_.stuck.AddOne(Damaged(key).message());
    } else if (round_.working_on) {
      PlanFor(transaction, planner, blob);
    } else {
      Survey(planner, blob.record());
      if (blobs_.moves().conversions() != 0) {
        round_.left[{.need = Need::kConvert}].bytes +=
            BytesToConvert(transaction.view(), planner, blob.record());
      }
    }
    has_more = --budget == 0 || (round_.working_on && planner.IsSaturated());
    return !has_more;
  };
  absl::Status status =
      transaction.view().Scan(Key(table, round_.cursor), KeyAfter(Key(table)), visit);
  if (status.ok()) status = transaction.Commit();
  woken_ |= !status.ok();  // Some blobs have been passed over.
  if (status.ok() && !has_more) NextUrgency(planner);
  return status;
}

void Healer::NextUrgency(const Planner& planner) {
  auto& left = round_.left;
  if (!round_.working_on) {
    emptied_ = round_.emptied;
    if (blobs_.moves().conversions() != 0) left.try_emplace({.need = Need::kConvert});
    // The loads are known only if nothing else is about to change them.
    if (round_.rebalances && left.empty())
      left[{.need = Need::kRebalance}].bytes = planner.Excess(round_.loads);
  }
  const auto next = round_.working_on ? left.upper_bound(*round_.working_on) : left.begin();
  round_.cursor = 0;
  round_.is_planned = next == left.end();
  round_.working_on = round_.is_planned ? round_.working_on.value_or(Urgency()) : next->first;
}

absl::Status Healer::EndRound() {
  const absl::Duration now = clock_.Now();
  const bool rebalanced = round_.left.erase({.need = Need::kRebalance}) != 0;
  // What has moved for other reasons may have left the targets uneven.
  if (round_.progressed && !rebalanced) {
    balance_due_ |= round_.left.contains({.need = Need::kDrain}) ||
                    round_.left.begin()->first.need == Need::kRepair;
  }
  if (round_.rebalances && !round_.progressed) {
    RETURN_IF_ERROR(targets_.Edit([](Target& target) {
      const bool was_filling = target.record.filling();
      target.record.clear_filling();
      return was_filling;
    }));
    balance_due_ = false;
    next_balance_ = now + kBetweenBalances;
  }
  in_round_ = false;
  woken_ |= round_.progressed;
  stuck_ = round_.progressed ? Stuck() : round_.stuck;

  const bool awaits_drain = std::ranges::any_of(targets_.All(), [&](const Target& target) {
    return target.record.stage() == proto::STAGE_DRAINING &&
           !emptied_.contains(target.id().value());
  });
  if (round_.left.empty() && !awaits_drain) return absl::OkStatus();
  rest_ =
      std::clamp(2 * rest_, kShortestRest, stuck_.blobs == 0 ? kLongestRestInDrain : kLongestRest);
  next_round_ = now + rest_;
  return absl::OkStatus();
}

}  // namespace millrace::metad
