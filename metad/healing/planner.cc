#include "metad/healing/planner.h"

#include <set>
#include <string_view>
#include <tuple>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "common/error.h"
#include "common/limits.h"
#include "common/stripes.h"
#include "metad/targets/layout.h"

namespace millrace::metad {
namespace {

// For each open target.
constexpr size_t kMovesAhead = 128;
constexpr uint64_t kBytesAhead = 256 * kMiB;
// Targets whose fullness differs by less count as equal, so that they share the work.
constexpr double kFullnessStep = 0.05;
constexpr double kCrowded = 0.8;

// The slots that must have distinct targets.
std::span<const uint32_t> FellowsOf(const proto::BlobRecord& blob, int slot) {
  if (blob.data_shards() != 0)
    return {blob.targets().data(), static_cast<size_t>(blob.targets_size())};
  return TargetsOfColumn(blob, slot / blob.copies());
}

uint64_t BytesOfSlot(const proto::BlobRecord& blob, int slot) {
  return LoadOfColumn(blob, slot / blob.copies()).bytes;
}

absl::Status NoRoom() {
  return Error(ENOSPC, "too few other targets are up and have room: add targets");
}

}  // namespace

Planner::Planner(std::span<const Target> targets) {
  absl::flat_hash_map<std::string_view, uint32_t> hosts;
  for (const Target& target : targets) {
    const uint32_t id = target.id().value();
    const bool is_dead = target.is_removed() || target.given_up;
    if (!target.up) situation_.down.insert(id);
    if (is_dead) situation_.dead.insert(id);
    if (is_dead || target.record.stage() == proto::STAGE_DRAINING) situation_.leaving.insert(id);
    if (target.up && target.is_active()) situation_.open.insert(id);
    seats_[id] = {
        .host = hosts.try_emplace(target.record.info().host(), hosts.size()).first->second,
        .last_resort = target.is_last_resort(),
        .used = target.record.used_bytes(),
        .capacity = target.record.capacity_bytes()};
  }
}

void Planner::Note(const Move& move) {
  ++moves_;
  moving_bytes_ += move.bytes;
  seats_[move.record.worker()].working += move.bytes;
  for (const auto& [target, bytes] : move.incoming) seats_[target].incoming += bytes;
}

bool Planner::IsSaturated() const {
  const size_t workers = std::max<size_t>(situation_.open.size(), 1);
  return moves_ >= kMovesAhead * workers || moving_bytes_ >= kBytesAhead * workers;
}

bool Planner::LeavesRoom(const Move& move) const {
  return std::ranges::all_of(move.incoming, [&](const auto& share) {
    const Seat& seat = seats_.at(share.first);
    return seat.FullnessAt(seat.used + seat.incoming + share.second) <= kCrowded;
  });
}

std::optional<Planner::Urgency> Planner::UrgencyOf(const proto::BlobRecord& blob) const {
  const auto among = [](const TargetSet& set) {
    return [&set](uint32_t target) { return set.contains(target); };
  };
  if (std::ranges::none_of(blob.targets(), among(situation_.leaving))) return std::nullopt;
  if (std::cmp_equal(SpareOf(blob, among(situation_.dead)), LossesSurvived(blob)))
    return Urgency{.need = Need::kDrain};
  const auto is_absent = [&](uint32_t target) {
    return situation_.dead.contains(target) || situation_.down.contains(target);
  };
  return Urgency{.need = Need::kRepair, .spare = std::max(0, SpareOf(blob, is_absent))};
}

uint64_t Planner::BytesLeaving(const proto::BlobRecord& blob) const {
  uint64_t bytes = 0;
  for (int slot = 0; slot < blob.targets_size(); ++slot) {
    if (situation_.leaving.contains(blob.targets(slot))) bytes += BytesOfSlot(blob, slot);
  }
  return bytes;
}

std::optional<int> Planner::Crowding(const proto::BlobRecord& blob, int slot,
                                     uint32_t target) const {
  int crowding = 0;
  for (const uint32_t& fellow : FellowsOf(blob, slot)) {
    if (&fellow == blob.targets().data() + slot) continue;
    if (fellow == target) return std::nullopt;
    const auto seat = seats_.find(fellow);
    if (seat != seats_.end() && !situation_.leaving.contains(fellow) &&
        seat->second.host == seats_.at(target).host)
      ++crowding;
  }
  return crowding;
}

bool Planner::Fill(proto::BlobRecord& blob, int slot, const TargetSet& avoided) const {
  std::optional<std::tuple<bool, int, int, int64_t, uint64_t, uint64_t, uint32_t>> best;
  for (const uint32_t target : situation_.open) {
    const Seat& seat = seats_.at(target);
    const std::optional<int> crowding = Crowding(blob, slot, target);
    const uint64_t then = seat.used + seat.incoming + BytesOfSlot(blob, slot);
    if (!crowding || avoided.contains(target) || then > seat.capacity) continue;
    const std::tuple cost(
        seat.last_resort, *crowding, static_cast<int>(seat.FullnessAt(then) / kFullnessStep),
        std::ranges::count(blob.targets(), target), seat.incoming, seat.used, target);
    if (!best || cost < *best) best = cost;
  }
  if (best) blob.set_targets(slot, std::get<uint32_t>(*best));
  return best.has_value();
}

absl::StatusOr<Move> Planner::Complete(const proto::BlobRecord& from,
                                       proto::MoveRecord record) const {
  if (!IsReadable(from, situation_.down)) return Error(EIO, "too many of their targets are down");
  Move move = Move::Of(from, std::move(record));
  // A destination works for itself, so that its part of the bytes crosses the network only once.
  const auto cost = [&](uint32_t target) {
    const auto seat = seats_.find(target);
    return std::tuple(!situation_.open.contains(target), !move.incoming.contains(target),
                      seat == seats_.end() ? 0 : seat->second.working);
  };
  move.record.set_worker(std::ranges::min(move.record.to().targets(), {}, cost));
  if (!situation_.open.contains(move.record.worker())) return NoRoom();
  return move;
}

absl::StatusOr<Move> Planner::Repair(const proto::BlobRecord& blob, const BadCopies& bad,
                                     bool distrust) const {
  proto::MoveRecord record;
  proto::BlobRecord& to = *record.mutable_to() = blob;
  std::set<int> distrusted;
  for (const auto& [chunk, target] : bad) {
    const std::span<const uint32_t> copies = TargetsOfChunk(blob, chunk);
    if (distrust || !situation_.open.contains(target) || seats_.at(target).last_resort) {
      distrusted.insert(static_cast<int>(std::to_address(std::ranges::find(copies, target)) -
                                         blob.targets().data()));
    }
  }
  bool changes = false;
  for (int slot = 0; slot < blob.targets_size(); ++slot) {
    if (!situation_.leaving.contains(blob.targets(slot)) && !distrusted.contains(slot)) continue;
    const std::span<const uint32_t> holders = FellowsOf(blob, slot);
    changes |= Fill(to, slot, TargetSet(holders.begin(), holders.end()));
  }
  for (const auto& [chunk, target] : bad) {
    if (!situation_.open.contains(target) || !Covers(ShareOf(to, target), chunk)) continue;
    proto::ChunkCopy& copy = *record.add_rewrite();
    copy.set_chunk(chunk);
    copy.set_target(target);
    changes = true;
  }
  if (!changes) return NoRoom();
  return Complete(blob, std::move(record));
}

absl::StatusOr<Move> Planner::Convert(const proto::BlobRecord& blob,
                                      const proto::Layout& layout) const {
  const bool keeps_width =
      !blob.has_tier() && blob.data_shards() == 0 && blob.chunk_size() == layout.chunk_size();
  const auto widest = std::clamp<uint32_t>(situation_.open.size(), 1, kWidestDefaultStripe);
  proto::MoveRecord record;
  proto::BlobRecord& to = *record.mutable_to() =
      Reshaped(blob, layout, keeps_width ? ColumnCount(blob) : widest);
  const bool keeps_columns =
      Stripes::Of(to) == Stripes::Of(blob) && ColumnCount(to) == ColumnCount(blob);
  for (uint32_t column = 0; column < ColumnCount(to); ++column) {
    int slot = static_cast<int>(column * to.copies());
    const int end = slot + static_cast<int>(to.copies());
    for (const uint32_t holder :
         keeps_columns ? TargetsOfColumn(blob, column) : std::span<const uint32_t>()) {
      if (slot < end && situation_.open.contains(holder)) to.set_targets(slot++, holder);
    }
    for (; slot < end; ++slot) {
      if (!Fill(to, slot, {})) return NoRoom();
    }
  }
  return Complete(blob, std::move(record));
}

}  // namespace millrace::metad
