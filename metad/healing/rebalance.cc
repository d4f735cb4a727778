// The part of Planner that evens out how full the targets are.

#include <algorithm>
#include <climits>
#include <cstdint>
#include <optional>
#include <utility>

#include "absl/status/statusor.h"
#include "metad/healing/planner.h"

namespace millrace::metad {

double Planner::Spread() const {
  double least = 1;
  double most = 0;
  for (const uint32_t target : situation_.open) {
    const Seat& seat = seats_.at(target);
    if (seat.last_resort) continue;
    least = std::min(least, seat.FullnessAt(seat.used));
    most = std::max(most, seat.FullnessAt(seat.used));
  }
  return std::max(0.0, most - least);
}

double Planner::FairFullness(const Loads& loads) const {
  Seat all;
  for (const uint32_t target : situation_.open) {
    if (seats_.at(target).last_resort) continue;
    all.capacity += seats_.at(target).capacity;
    if (const auto load = loads.find(target); load != loads.end()) all.used += load->second;
  }
  return all.FullnessAt(all.used);
}

uint64_t Planner::Excess(const Loads& loads) const {
  const double fair = FairFullness(loads);
  uint64_t excess = 0;
  for (const auto& [target, load] : loads) {
    if (!situation_.open.contains(target)) continue;
    excess += load - std::min(load, static_cast<uint64_t>(
                                        fair * static_cast<double>(seats_.at(target).capacity)));
  }
  return excess;
}

bool Planner::ShiftOneSlot(const proto::BlobRecord& from, proto::BlobRecord& to,
                           Loads& loads) const {
  const double fair = FairFullness(loads);
  // A blob stays striped: no target gets more than an even part of its slots.
  const uint64_t most_slots = DivideRoundingUp(to.targets_size(), situation_.open.size());
  double best_gap = 0;
  std::pair<int, uint32_t> best;
  for (int slot = 0; slot < to.targets_size(); ++slot) {
    const uint32_t source = to.targets(slot);
    const uint64_t bytes = LoadOfColumn(to, slot / to.copies()).bytes;
    if (bytes == 0 || source != from.targets(slot) || !situation_.open.contains(source)) continue;
    const Seat& giver = seats_.at(source);
    if (loads[source] < bytes || giver.FullnessAt(loads[source]) <= fair) continue;
    const int crowding = Crowding(to, slot, source).value_or(0);
    for (const uint32_t target : situation_.open) {
      const Seat& taker = seats_.at(target);
      // At the half-way point the giver must still be the fuller one, or the move gains nothing.
      const double gap = giver.FullnessAt(loads[source] - (bytes / 2)) -
                         taker.FullnessAt(loads[target] + (bytes / 2));
      if (gap <= std::max(best_gap, giver.FullnessAt(bytes) / 4) ||
          taker.FullnessAt(loads[target]) >= fair || taker.last_resort ||
          taker.used + taker.incoming + bytes > taker.capacity ||
          std::cmp_greater_equal(std::ranges::count(to.targets(), target), most_slots) ||
          !Crowding(from, slot, target) ||
          Crowding(to, slot, target).value_or(INT_MAX) > crowding) {
        continue;
      }
      best_gap = gap;
      best = {slot, target};
    }
  }
  if (best_gap == 0) return false;
  const auto [slot, target] = best;
  const uint64_t bytes = LoadOfColumn(to, slot / to.copies()).bytes;
  loads[to.targets(slot)] -= bytes;
  loads[target] += bytes;
  to.set_targets(slot, target);
  return true;
}

std::optional<Move> Planner::Rebalance(const proto::BlobRecord& blob, Loads& loads) const {
  const auto is_open = [&](uint32_t target) { return situation_.open.contains(target); };
  if (!std::ranges::all_of(blob.targets(), is_open)) return std::nullopt;
  proto::MoveRecord record;
  proto::BlobRecord& to = *record.mutable_to() = blob;
  if (!ShiftOneSlot(blob, to, loads)) return std::nullopt;
  while (ShiftOneSlot(blob, to, loads)) {
  }
  absl::StatusOr<Move> move = Complete(blob, std::move(record));
  return move.ok() ? std::optional(*std::move(move)) : std::nullopt;
}

}  // namespace millrace::metad
