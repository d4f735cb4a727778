// Decides where a blob should move. It does no I/O.
//
// A *slot* is one entry of a blob's table of targets. Every plan empties some slots and fills them
// again by one rule: the target is new to the column (or to the stripe, with an erasure code), its
// host has as few of the others as can be, and it is among the least full and the least busy.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>
#include <span>

#include "absl/status/statusor.h"
#include "metad/targets/move_table.h"
#include "metad/targets/redundancy.h"
#include "metad/targets/target_table.h"

namespace millrace::metad {

// In the order in which they are dealt with.
enum class Need : uint8_t { kRepair, kDrain, kConvert, kRebalance };

class Planner {
 public:
  // What decides which blobs need a move.
  struct Situation {
    bool operator==(const Situation&) const = default;

    TargetSet down;
    TargetSet dead;     // Removed, or given up on.
    TargetSet leaving;  // Dead, or being drained.
    TargetSet open;     // Up, and to stay.
  };

  struct Urgency {
    auto operator<=>(const Urgency&) const = default;

    Need need = Need::kRepair;
    int spare = 0;
  };

  // The bytes that the records place on each target.
  using Loads = std::map<uint32_t, uint64_t>;

  explicit Planner(std::span<const Target> targets);

  const Situation& situation() const { return situation_; }

  // Counts a move that is under way, or that has just been planned.
  void Note(const Move& move);
  // Whether enough is under way to keep all targets busy.
  bool IsSaturated() const;

  // Whether its destinations would still have ample room for writes and repairs.
  bool LeavesRoom(const Move& move) const;

  // Whether targets that are leaving make the blob need a move.
  std::optional<Urgency> UrgencyOf(const proto::BlobRecord& blob) const;
  uint64_t BytesLeaving(const proto::BlobRecord& blob) const;

  // Takes the blob off the targets that are leaving, as far as others can stand in, and mends its
  // bad copies. With `distrust`, those go to other targets if they can. An error says what is in
  // the way of any progress.
  absl::StatusOr<Move> Repair(const proto::BlobRecord& blob, const BadCopies& bad = {},
                              bool distrust = false) const;
  absl::StatusOr<Move> Convert(const proto::BlobRecord& blob, const proto::Layout& layout) const;
  // A move that brings `loads` closer to even, if there is one. It updates them.
  std::optional<Move> Rebalance(const proto::BlobRecord& blob, Loads& loads) const;
  // The bytes by which targets exceed their fair share.
  uint64_t Excess(const Loads& loads) const;

  // How far apart the fullest and the emptiest open target are, from 0 to 1.
  double Spread() const;

 private:
  struct Seat {
    double FullnessAt(uint64_t bytes) const {
      return static_cast<double>(bytes) / static_cast<double>(std::max<uint64_t>(capacity, 1));
    }

    uint32_t host = 0;
    bool last_resort = false;
    uint64_t used = 0;
    uint64_t capacity = 0;
    uint64_t incoming = 0;
    uint64_t working = 0;  // The bytes of the moves that it carries out.
  };

  // How many of the slot's fellows lie on the target's host. Nothing if the target may not have it.
  std::optional<int> Crowding(const proto::BlobRecord& blob, int slot, uint32_t target) const;
  bool Fill(proto::BlobRecord& blob, int slot, const TargetSet& avoided) const;
  absl::StatusOr<Move> Complete(const proto::BlobRecord& from, proto::MoveRecord record) const;
  double FairFullness(const Loads& loads) const;
  bool ShiftOneSlot(const proto::BlobRecord& from, proto::BlobRecord& to, Loads& loads) const;

  Situation situation_;
  std::map<uint32_t, Seat> seats_;
  size_t moves_ = 0;
  uint64_t moving_bytes_ = 0;
};

}  // namespace millrace::metad
