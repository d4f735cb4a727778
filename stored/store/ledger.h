// Every change to a target's containers and index, one at a time.
//
// The invariant: each block of a container below its recorded end belongs to a chunk, or to a
// recorded hole, or is punched. One group of writes is on the drive at a time, so whatever is
// written but not indexed lies beyond that end, and recovery only has to cut it off.
//
// When a commit fails, its outcome is unknown. Nothing changes until the index has been reopened
// and read again, exactly as at a start.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "stored/complaints.h"
#include "stored/drive/drive.h"
#include "stored/store/appender.h"
#include "stored/store/index.h"
#include "stored/store/records.h"
#include "stored/store/space.h"

namespace millrace::stored {

struct NewChunk {
  ChunkKey key;
  ChunkRecord record;      // With no location yet.
  std::span<char> blocks;  // Aligned, verified, and padded with zeros.
};

// Chunks with distinct keys, which are stored all or none.
struct Write {
  std::vector<NewChunk> chunks;
  Space::Claim claim;
  absl::AnyInvocable<void(absl::Status) &&> done;  // The blocks must live until it runs.
};

// For one thread.
class Ledger {
 public:
  struct Options {
    uint64_t capacity_bytes = 0;  // 0 for whatever the file system has.
    uint64_t container_size = kGiB;
  };

  Ledger(const Options& options, Drive& drive, std::unique_ptr<IoQueue> queue, Index& index,
         Space& space, Complaints& complaints);

  // Succeeds on a full file system too, if the index can at least be read.
  absl::Status Open();

  // Returns the outcome of each write. No two may share a key.
  std::vector<absl::Status> Apply(std::span<const Write> writes);

  // Turns the chunks that the first few orders name into holes. Returns how many orders that was.
  absl::StatusOr<size_t> RecordDeletes(std::span<const DeleteOrder> orders);

  // The holes that may be punched once their readers are gone, in order.
  absl::StatusOr<std::vector<Location>> Holes();

  // Drops the records of punched holes, and the containers that this leaves empty.
  absl::Status DropHoles(std::span<const Location> holes);

  const Membership& membership() const { return state_.membership; }
  absl::Status Save(const Membership& membership);

  // Call about once a second. If `idle`, preallocated blocks go back to the file system.
  void Tidy(bool idle);

  void ReleaseReserve();

 private:
  struct Append {
    const NewChunk* chunk = nullptr;
    uint32_t generation = 0;
  };
  struct Plan {
    std::vector<Append> appends;
    Index::Changes changes;
  };

  absl::Status Recover();
  absl::Status Load();
  absl::Status CutUnindexed();
  absl::Status Commit(const Index::Changes& changes);
  ContainerRecord& Edit(ContainerId container, Index::Changes& changes) const;
  void Measure();

  absl::Status AddToPlan(const Write& write, Plan& plan);
  absl::StatusOr<bool> IsIntactCopy(const NewChunk& chunk, const ChunkRecord& stored);
  absl::Status Execute(Plan& plan);

  const Options options_;
  Drive& drive_;
  const std::unique_ptr<IoQueue> queue_;
  Index& index_;
  Space& space_;
  Complaints& complaints_;
  Appender appender_;

  Index::Summary state_;
  uint64_t used_bytes_ = 0;
  uint64_t spare_bytes_ = 0;  // On the file system, beyond the headroom and the reserve.
  bool reserve_held_ = false;
  absl::Status failure_;  // Why the index needs reopening.
  absl::Time next_recovery_ = absl::InfinitePast();
};

}  // namespace millrace::stored
